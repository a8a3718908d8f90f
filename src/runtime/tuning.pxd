# Every size and time by which the drivers cut up their work. They were tuned on AMD Zen cores, and
# a poor value can only cost time. Times are in nanoseconds, and are guesses for one thread.

cdef enum:
    # ---- The team
    LEAST_WORK = 4_000  # Less than this is not worth a parallel region.
    WORTH_HELPING = 50_000  # In a shorter region, looking at other cores' tasks costs more.
    ALLOWANCE = 300_000  # What waking the team may cost before it counts as a loss.
    MOST_CREDIT = 10_000_000  # The most that earlier gains may excuse.
    LEAST_GAIN_PERCENT = 10  # A team that gains less than this over one thread has lost.
    FIRST_PATIENCE = 4  # A rest lasts this many times the loss, and each in a row so much longer,
    MOST_PATIENCE = 256  # up to this many times.
    LONGEST_REST = 2_000_000_000  # After this, the team is tried again however it fared.
    STINT = 30_000_000  # Work between looks for Ctrl-C. A slow CPU may take ten times the guess.
    MOST_SPARE_BYTES = 64 << 20  # Scratch kept between calls. Larger blocks pay for their faults.
    HUGE_PAGES_BYTES = 4 << 20  # From this size, as in NumPy, a new result asks for huge pages.

    # ---- Tiles of a batch
    TILE_BYTES = 8 << 10  # Input, output and kept exponentials then share the L1 cache.
    FEWEST_GROUPS = 3  # In a streamed tile, whose first group of rows cannot be overlapped.
    ENOUGH_GROUPS = 12  # With so many, more tiles for the team to share are worth more.
    MOST_GROUPS = 64  # More would gain nothing.
    LONGEST_LINE = 4096  # Vectors. Longer rows are split, and their sums merged in float64.
    TALLEST_COLUMN = 1024  # Classes. Likewise where each lane holds a row.
    RESIDENT_BYTES = 4 << 20  # A split row keeps its buffers between stages up to this size.
    FEWEST_ACROSS = 8  # Interleaved rows. Fewer are better transposed than given a lane each.
    WIDEST_STRIP = 512  # Rows side by side, with few classes, whose slots still fit the L1 cache.
    LONG_LINE_BYTES = 4096  # A page: the best line where every stage reads memory anyway.
    MEDIUM_LINE_BYTES = 1024  # The shortest line that the hardware prefetches well.
    SHORT_LINE_BYTES = 512  # Keeps a strip of many classes in the L2 cache.
    MEDIUM_CLASSES = 256  # Up to here, a strip of medium lines fits the L2 cache.
    SHARED_TILE = 65536  # Elements from which threads share one tile's blocks.
    SHORT_CLASS_AXIS = 64  # Below this, a tile needs a vector's worth of rows to be efficient.
    WHOLE_ROWS = 4  # In a tile of a kernel that needs private copies of its rows.
    LONG_WHOLE_ROW = 1024  # Classes from which one such row is work enough for a tile.
    TASK_TIME = 2_000  # A task of a batch; shorter ones cost more to hand out than they balance.
    STACK_BYTES = 8 << 10  # Buffers up to this size need no malloc.
    LINES_AHEAD = 32  # How far tall strips prefetch.
    ROW_BYTES_PER_NS = 64  # Through a row kernel of cost 1.
    KEEPS_THE_GIL = 4096  # Elements times cost. This is over before the GIL could change hands.

    QUADRATURE_TIME = 100  # For each class of a row of probit's derivatives.

    # ---- The top k
    HEAP_TIME = 200  # For each entry that a row returns.
    THRESHOLD_TIME = 500  # For finding a row's threshold, beside the scan.
    GROUPS_PER_ENTRY = 4  # The threshold then lets about a seventh too many through.

    # ---- Segments
    BINNED_SEGMENT = 256  # Entries. A longer one is worth a call of its own.
    BIN_ENTRIES = 2048  # In a bin's buffer, which shares the L1 cache with the segments.
    FULLEST_BIN = 256  # Segments. More would save nothing on the calls.
    SEGMENT_TIME = 4  # Finding a segment's bin, and copying it in and out.
    RAGGED_TASK = 200_000  # Each task ends with bins that are not full, so tasks are long.
    SHARED_SEGMENT = 1 << 16  # Entries from which the team can share one segment.

    # ---- Matrix products
    PRODUCT_BYTES_PER_NS = 400  # Multiplications times the size of the float.
    PRODUCT_OVERHEAD = 16  # Storing an entry of the result costs as much as this many terms.
    TILE_ROWS = 528  # Of a task, whose packed operands then stay in the L2 cache.
    TILE_COLUMNS = 512
    TILE_ROW_STEP = 6  # The register tile of the widest ISA.
    TILE_COLUMN_STEP = 64
    NARROWEST_TILE = 128  # Columns. Below this, rows are the better axis to cut.
    SHORTEST_TILE = 20_000  # The time below which a product is not cut further.
    EVEN_TASKS = 8  # Tasks that two, four or eight threads share evenly.
    CHOLESKY_PANEL = 192  # Rows that one product updates, so that the rows above are read rarely.
    GRAM_DEPTH = 256  # Rows that go into a Gram matrix at once.
    LARGE_GRAM = 512  # Columns from which more than two partial copies cost too much memory.

    VECTOR_PIECE = 1 << 15  # Entries of a long vector in one task.
    SHARED_VECTOR_BYTES = 2 << 20  # A shorter one is best left in one core's cache.
    VECTOR_BYTES_PER_NS = 16  # From beyond the L2 cache.

    # ---- Passes over X
    FEW_CLASSES = 32  # Below this, each class has a line and each lane a row.
    FEW_COLUMNS = 64  # Likewise for a block of X.
    BLOCK_BYTES = 192 << 10  # A block of X and its outputs share the L2 cache with W.
    DEEPEST_BLOCK = 512  # Rows. More gains nothing.
    # The rows that a block needs to pay for reading W and updating the sums:
    SPARSE_DEPTH = 16
    INNER_DEPTH = 48  # with few outputs, where the product's inner form is used
    OUTER_DEPTH = 192
    MAX_SLABS = 32  # Partial copies of the sums, which bounds the threads of a pass.
    SLABS_BYTES = 48 << 20  # All those copies.
    COPIED_BYTES_PER_NS = 16  # For clearing a copy, and adding it to the others.
    COPIES_SHARE = 10  # That may take one part in so many of a pass.
    SHORTEST_SLAB = 10_000  # The time below which rows are not dealt to more slabs.
    FEWEST_SLAB_ROWS = 64  # With fewer rows, the team shares each product instead.
    LOGITS_BYTES = 96 << 20  # A block that the whole team shares.
    HEAD_BYTES = 120 << 20  # That block, and the sums for a gradient in half precision.
    PANEL_BYTES = 2 << 20  # Of such sums in one task, if one block has all the rows.
    TALLEST_PANEL = 1056  # Classes in such a task, as in the tallest tile of a product.
    EVEN_PANELS = 4  # Their number is a multiple of this, for the team to share.
    FEWEST_LOGITS_BYTES = 40 << 20  # A smaller block would spend its time on reading the weight.
    DEEPEST_SHARED_BLOCK = 1024  # Rows of such a block.
    SHARED_SPARSE_BYTES = 2 << 20  # Its outputs, if it is sparse. They stay in the L3 cache.
    SHARED_SPARSE_OUTPUTS = 256  # With fewer, lines that move between cores cost more than copies.
    SPARSE_ENTRY_COST = 4  # A stored entry takes as long as this many dense ones.
    IDLE_OUTPUTS = 8  # Reading X takes as long as multiplying it by this many more outputs.
    PICKING_OUTPUTS = 16  # Copying a row in, and its gradient out, takes as long as this many.
    ROW_KERNEL_COST = 200  # Multiplications that take as long as a class in the row kernels.

    # ---- Sketches
    SKETCH_DEPTH = 2  # Rows that are converted at once. They share the L1 cache with the classes.
    SKETCH_ENTRIES_PER_NS = 10  # Of a row, for each of its classes.
