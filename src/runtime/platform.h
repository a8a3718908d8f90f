// What the Cython modules need from the compiler and the system. No other C knows which that is.
#pragma once
#include <stddef.h>
#include <stdint.h>
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <time.h>
#endif
#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

#ifdef _OPENMP
#include <omp.h>
#define FS_OPENMP 1
#else
#define FS_OPENMP 0
static inline int omp_get_max_threads(void) { return 1; }
#endif

// Ends the calling thread's idle OpenMP workers. The next parallel region starts new ones.
static inline void fs_dismiss_workers(void) {
#ifdef _OPENMP
    omp_pause_resource_all(omp_pause_soft);
#endif
}

static inline ptrdiff_t fs_fetch_add(ptrdiff_t *counter, ptrdiff_t amount) {
    return __atomic_fetch_add(counter, amount, __ATOMIC_ACQ_REL);
}

static inline ptrdiff_t fs_peek(ptrdiff_t *counter) {
    return __atomic_load_n(counter, __ATOMIC_ACQUIRE);
}

// Small pages can take longer to fault in than a kernel takes to fill them.
static inline void fs_prefer_huge_pages(char *memory, size_t size) {
#ifdef __linux__
    const size_t skipped = -(uintptr_t)memory % sysconf(_SC_PAGESIZE);
    madvise(memory + skipped, size - skipped, MADV_HUGEPAGE);
#endif
}

static inline double fs_nanoseconds(void) {
#ifdef _WIN32
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return ticks.QuadPart * (1e9 / per_second.QuadPart);
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
#endif
}
