// Shared by every kernel. GROUP_SIZE is always defined; WIDTH, where it is, gives the bytes in an element.

// In sequence.cl a kernel is a function. One that can prepare before its inputs are ready says where it needs them.
#if IN_SEQUENCE
#define KERNEL PART void
#define BYTE_OFFSETS const Offsets offsets, const Turn turn
#define LOCAL_MEMORY(name, size) __local uint4 *name = turn.memory
#define AWAIT_INPUTS() await_earlier_parts(turn)
#else
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#define BYTE_OFFSETS const Offsets offsets
#define LOCAL_MEMORY(name, size) DECLARE_LOCAL_MEMORY(name, size)
#define AWAIT_INPUTS()
#endif
// Without this alignment NVIDIA's copies into it are much slower.
#define DECLARE_LOCAL_MEMORY(name, size) __local uint4 name[((size) + 15) / 16] __attribute__((aligned(128)))

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define JOIN_(left, right) left##right
#define JOIN(left, right) JOIN_(left, right)

// Many tensors share a buffer, so a kernel's last argument says at which byte each of its pointers starts.
// Sub-buffers would do the same, but NVIDIA's driver crashes on releasing ones that overlap.
typedef struct {
    uint bytes[16];
} Offsets;
#define PLACE(position, pointer) pointer = (__global void *)((__global uchar *)pointer + OFFSET_OF(position))
#if LLVMPIPE
// It makes a load whose address all work items share even in a short branch that none takes, and so follows null
// pointers. No kernel has 16 buffers, so this adds zero, but the compiler must take each item's address to be its own.
#define OFFSET_OF(position) offsets.bytes[position] + get_local_id(0) * offsets.bytes[15]
#else
#define OFFSET_OF(position) offsets.bytes[position]
#endif

// Unlike min and max, these are constant expressions, and cost no call on drivers that link built-ins late.
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define GREATEST(a, b) ((a) > (b) ? (a) : (b))
#define MAGNITUDE(a) ((a) < 0 ? -(a) : (a))

// Elements move as unsigned integers, so that every type arrives bit for bit.
#if WIDTH == 1
#define ELEMENT uchar
#elif WIDTH == 2
#define ELEMENT ushort
#elif WIDTH == 4
#define ELEMENT uint
#elif WIDTH == 8
#define ELEMENT ulong
#elif WIDTH == 16
#define ELEMENT uint4
#endif

typedef struct {
    uint value, multiplier, shift;
} Divisor;

// Exact for dividends under 2^31.
INLINE uint divide(uint dividend, Divisor divisor) {
    return ((uint)(((ulong)dividend * divisor.multiplier) >> 32) + dividend) >> divisor.shift;
}
