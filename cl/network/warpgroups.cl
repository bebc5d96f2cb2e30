// Hopper's products, in which four warps multiply 64 rows as one and read their factors straight from local memory.
// Each warp has 16 of the rows, in the same registers as MULTIPLY would have them.

#include "nvidia.cl"

// An instruction names each of its sums. These lists are for so many columns.
#define FOUR(sums) "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#define NUMBERS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NUMBERS_32 NUMBERS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NUMBERS_48 NUMBERS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NUMBERS_64 NUMBERS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NUMBERS_80 NUMBERS_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define NUMBERS_96 NUMBERS_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define NUMBERS_112 NUMBERS_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define NUMBERS_128 NUMBERS_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define NUMBERS_144 NUMBERS_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define NUMBERS_160 NUMBERS_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define NUMBERS_176 NUMBERS_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define NUMBERS_192 NUMBERS_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define NUMBERS_208 NUMBERS_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define NUMBERS_224 NUMBERS_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define NUMBERS_240 NUMBERS_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define NUMBERS_256 NUMBERS_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_16(sums) FOUR(sums[0]), FOUR(sums[1])
#define SUMS_32(sums) SUMS_16(sums), FOUR(sums[2]), FOUR(sums[3])
#define SUMS_48(sums) SUMS_32(sums), FOUR(sums[4]), FOUR(sums[5])
#define SUMS_64(sums) SUMS_48(sums), FOUR(sums[6]), FOUR(sums[7])
#define SUMS_80(sums) SUMS_64(sums), FOUR(sums[8]), FOUR(sums[9])
#define SUMS_96(sums) SUMS_80(sums), FOUR(sums[10]), FOUR(sums[11])
#define SUMS_112(sums) SUMS_96(sums), FOUR(sums[12]), FOUR(sums[13])
#define SUMS_128(sums) SUMS_112(sums), FOUR(sums[14]), FOUR(sums[15])
#define SUMS_144(sums) SUMS_128(sums), FOUR(sums[16]), FOUR(sums[17])
#define SUMS_160(sums) SUMS_144(sums), FOUR(sums[18]), FOUR(sums[19])
#define SUMS_176(sums) SUMS_160(sums), FOUR(sums[20]), FOUR(sums[21])
#define SUMS_192(sums) SUMS_176(sums), FOUR(sums[22]), FOUR(sums[23])
#define SUMS_208(sums) SUMS_192(sums), FOUR(sums[24]), FOUR(sums[25])
#define SUMS_224(sums) SUMS_208(sums), FOUR(sums[26]), FOUR(sums[27])
#define SUMS_240(sums) SUMS_224(sums), FOUR(sums[28]), FOUR(sums[29])
#define SUMS_256(sums) SUMS_240(sums), FOUR(sums[30]), FOUR(sums[31])

// Where a factor lies: rows of `row_bytes` with their chunks swizzled, in blocks of 16 columns if it is transposed.
INLINE ulong descriptor(uint address, uint row_bytes, uint block_bytes) {
    const uint swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
    return as_ulong((uint2)(address / 16 + (block_bytes / 16 << 16), row_bytes / 2 | swizzle << 30));
}

// With no swizzle, in squares of 8 by 8 halves. These bytes lie between neighbouring squares.
INLINE ulong plain_descriptor(uint address, uint down_bytes, uint across_bytes) {
    return as_ulong((uint2)(address / 16 + (across_bytes / 16 << 16), down_bytes / 16));
}

#define START_PRODUCT(columns, sums, left, is_transposed, ...) \
    asm volatile(ON_HOPPER("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.f16.f16 {" NUMBERS_##columns "}, " \
                           left is_transposed ";") \
                 : SUMS_##columns(sums) : __VA_ARGS__)
// Both factors are descriptors. A right one that is transposed has a row for each term.
#define MULTIPLY_STORED(columns, sums, values, weights, is_transposed) \
    START_PRODUCT(columns, sums, "%[left], %[right], 1, 1, 1, 0, ", #is_transposed, [left] "l"(values), [right] "l"(weights))
// The left one is a fragment in registers, and the right one is transposed.
#define MULTIPLY_HELD(columns, sums, values, weights) \
    START_PRODUCT(columns, sums, "{%[a], %[b], %[c], %[d]}, %[right], 1, 1, 1, ", "1", [a] "r"(values[0]), \
                  [b] "r"(values[1]), [c] "r"(values[2]), [d] "r"(values[3]), [right] "l"(weights))

// For a stage that ordinary stores have filled. It waits for all copies too, and those that have ended do not need it.
#define SHOW_STORES_TO_PRODUCTS() asm volatile(ON_HOPPER("fence.proxy.async.shared::cta;") ::: "memory")
#define BEGIN_PRODUCTS() asm volatile(ON_HOPPER("wgmma.fence.sync.aligned;") ::: "memory")
#define COMMIT_PRODUCTS() asm volatile(ON_HOPPER("wgmma.commit_group.sync.aligned;") ::: "memory")
#define AWAIT_PRODUCTS(left) asm volatile(ON_HOPPER("wgmma.wait_group.sync.aligned %0;") ::"n"(left) : "memory")
// The compiler takes a product to be done when it starts. This keeps it from moving the sums' other uses past here.
#define PIN(sums, count) UNROLL for (int pinned = 0; pinned < (count); pinned++) asm volatile("" : FOUR(sums[pinned]))
