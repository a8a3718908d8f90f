"""Builds the compiled core. The package's metadata is in pyproject.toml."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError, PlatformError

SOURCE = Path("src")
HEADERS = sorted(SOURCE.rglob("*.h"))
INTERFACES = [*SOURCE.glob("runtime/*.h"), *SOURCE.glob("kernels/*.h")]  # what Cython includes
# Cython finds a module's .pxd by its package path, so its sources are copied into one folder.
PACKAGE = Path("build", "cython", "fastsoftmax")
SUPPORT = "fastsoftmax._cython"  # Cython's own support code, compiled once for all the modules

# A user's CFLAGS replaces Python's, so the level is explicit. Never -ffast-math, which can turn
# on flush-to-zero for the whole process, and never -march=native: the ISA is chosen at run time.
FLAGS = ["-g0", "-fvisibility=hidden"]
KERNEL_FLAGS = [
    *["-O3", *FLAGS],
    *["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"],
    *["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Wno-psabi"],
    *(["-Werror"] if os.environ.get("FASTSOFTMAX_WERROR") else []),
]
# GCC interleaves independent chains of arithmetic only if asked. That gains up to a tenth.
INTERLEAVE = ["-fschedule-insns", "-fsched-pressure"]
# On Windows, GCC spills vectors as if the stack were aligned for them, which it is not. The cure
# needs binutils 2.38, and an older assembler fails rather than build kernels that crash.
UNALIGNED_SPILLS = ["-Wa,-muse-unaligned-vector-move"]
# For the compiler and for the linker. Apple's Clang has the pragmas, but no flag in its driver.
OPENMP_FLAGS = [(["-fopenmp"], ["-fopenmp"]), (["-Xpreprocessor", "-fopenmp"], ["-lomp"])]
OPENMP_PROGRAM = "#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }"
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "infer_types": True,
    "auto_pickle": False,
    "freethreading_compatible": True,
}
NEEDS_MINGW = (
    "fastsoftmax needs a compiler with GNU vector extensions, which Visual C++ lacks. Install "
    "MinGW-w64's GCC, for example with `pacman -S mingw-w64-ucrt-x86_64-gcc` in MSYS2, and put "
    "gcc on the PATH or name it in CC."
)


class Build(build_ext):
    def run(self) -> None:
        if os.name == "nt":
            if "CC" not in os.environ and not shutil.which("gcc"):
                raise PlatformError(NEEDS_MINGW)
            self.compiler = "mingw32"
        super().run()
        # In the checkout, the source folder shadows the installed package. Let that work too.
        if not self.inplace:
            self.copy_extensions_to_source()

    def build_extensions(self) -> None:
        modules = {module.name.split(".")[-1]: module for module in self.extensions}
        is_gcc = self.accepts(["-Werror", *INTERLEAVE], [], "int main(void) {}")
        flags = KERNEL_FLAGS + INTERLEAVE * is_gcc
        if self.plat_name.startswith(("win-amd64", "mingw_x86_64")):
            flags += UNALIGNED_SPILLS * is_gcc
            for module in self.extensions:
                module.define_macros += [("MS_WIN64", "")]  # Python 3.11 leaves this to MSVC.
                module.extra_link_args += ["-static"]  # Python does not search the PATH for DLLs.
        compiling, linking = self.openmp_flags()
        modules["_team"].extra_compile_args += compiling
        modules["_team"].extra_link_args += linking
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            targets = [
                pool.submit(self.compile_target, path, bits, flags)
                for path in sorted(SOURCE.glob("targets/*.c"))
                for bits in (32, 64)
            ]
            translate(self.extensions)
            isa = modules.pop("_isa")
            others = pool.map(self.build_extension, modules.values())
            isa.extra_objects = [target.result() for target in targets]
            isa.depends += isa.extra_objects
            self.build_extension(isa)
            list(others)

    def compile_target(self, path: Path, bits: int, flags: list[str]) -> str:
        """Compile the kernels for one ISA and float type."""
        folder = str(Path(self.build_temp, f"float{bits}"))
        (built,) = self.compiler.object_filenames([str(path)], output_dir=folder)
        newest = max(map(os.path.getmtime, [path, *HEADERS]))
        if self.force or not os.path.exists(built) or os.path.getmtime(built) < newest:
            macros = [("FS_BITS", str(bits))]
            self.compiler.compile([str(path)], folder, macros, extra_postargs=flags)
        return str(built)

    def accepts(self, compiling: list[str], linking: list[str], program: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text(program)
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=compiling)
                self.compiler.link_shared_object(objects, "probe", folder, extra_postargs=linking)
            except (CompileError, LinkError):
                return False
        return True

    def openmp_flags(self) -> tuple[list[str], list[str]]:
        for flags in [] if os.environ.get("FASTSOFTMAX_NO_OPENMP") else OPENMP_FLAGS:
            if self.accepts(*flags, OPENMP_PROGRAM):
                return flags
        print("fastsoftmax: building without OpenMP, so it will use one thread")
        return [], []


def translate(modules: list[Extension]) -> None:
    """Replace each module's source with the C that Cython makes of it."""
    from Cython.Build import cythonize  # It is slow to import, and pip runs this file four times.

    PACKAGE.mkdir(parents=True, exist_ok=True)
    (PACKAGE / "__init__.py").touch()
    for path in [*SOURCE.rglob("*.p[xy][dix]"), *Path("fastsoftmax").glob("*.pxd")]:
        shutil.copy2(path, PACKAGE)
    for module in modules:
        module.sources = [str(PACKAGE / Path(source).name) for source in module.sources]
    options = {"compiler_directives": DIRECTIVES, "shared_utility_qualified_name": SUPPORT}
    translated = cythonize(modules, include_path=[str(PACKAGE.parent)], **options)
    for module, result in zip(modules, translated, strict=True):
        module.sources = result.sources


def extension(name: str, source: Path, level: str) -> Extension:
    return Extension(
        name,
        [source.as_posix()],
        include_dirs=[str(SOURCE), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=[level, *FLAGS, "-Wno-unused-function"],  # Cython emits spare ones.
        depends=[header.as_posix() for header in INTERFACES],
    )


# Only the drivers have loops of their own. For the rest, -O3 would just take longer to compile.
modules = [
    extension(f"fastsoftmax.{path.stem}", path, "-O3" if path.parent.name == "drivers" else "-O2")
    for path in sorted(SOURCE.rglob("*.pyx"))
]
support = extension(SUPPORT, PACKAGE / "_cython.c", "-O1")
setup(ext_modules=[*modules, support], cmdclass={"build_ext": Build})
