// prepare_image: resizes, pads, reorders, normalises and converts in one pass over the output.

#include "group.cl"
#include "detection/taps.cl"

typedef struct {
    Span columns, rows;
    uint images, source_height, source_width, height, width, from_nv12, swaps, channels_last;
    int type;
    float padding, means[3], deviations[3];
} Preparation;

// In the output's order of channels. NV12 is BT.601 in studio range, with one pair of chroma for four pixels.
INLINE float3 read_pixel(const Preparation *preparation, __global const uchar *image, uint y, uint x, bool from_nv12) {
    const uint width = preparation->source_width;
    float3 pixel;
    if (from_nv12) {
        __global const uchar *chroma = image + (preparation->source_height + y / 2) * width + (x & ~1u);
        const float light = 1.164f * GREATEST(image[y * width + x] - 16, 0);
        const float blue = chroma[0] - 128, red = chroma[1] - 128;
        pixel = (float3)(within(light + 1.596f * red, 0.0f, 255.0f),
                         within(light - 0.813f * red - 0.391f * blue, 0.0f, 255.0f),
                         within(light + 2.018f * blue, 0.0f, 255.0f));
    } else {
        __global const uchar *bytes = image + 3 * (y * width + x);
        pixel = (float3)((float)bytes[0], (float)bytes[1], (float)bytes[2]);
    }
    return preparation->swaps ? pixel.zyx : pixel;
}

INLINE float3 resized_across(const Preparation *preparation, __global const uchar *image, uint y, Taps taps,
                             bool from_nv12) {
    return BLEND(taps, read_pixel(preparation, image, y, taps.low, from_nv12),
                 read_pixel(preparation, image, y, taps.high, from_nv12));
}

INLINE __global const uchar *image_at(const Preparation *preparation, __global const uchar *images, uint number) {
    const uint pixels = preparation->source_height * preparation->source_width;
    return images + number * (preparation->from_nv12 ? pixels / 2 * 3 : pixels * 3);
}

// Adding this leaves a float no fraction, and so rounds it half to even.
#define ROUNDER 12582912.0f

INLINE void store(__global void *output, uint index, float value, int type) {
    const float low = type == INT8 ? -128.0f : 0.0f;
    if (type == FLOAT32) ((__global float *)output)[index] = value;
    else if (type == FLOAT16) STORE_HALF(value, (__global half *)output + index);
    else ((__global uchar *)output)[index] = as_uint(within(value, low, low + 255.0f) + ROUNDER);
}

#if ALONE
// The columns made at a time. A line holds them in the output's order: as three planes of BAND, or pixel by pixel.
#define BAND 256

typedef float8 __attribute__((aligned(4), may_alias)) LooseFloats;
typedef uchar8 __attribute__((aligned(1), may_alias)) LooseBytes;

typedef struct {
    float8 values[3 * BAND / 8];
} Line;

INLINE void store8(__global void *output, uint index, float8 values, int type) {
    if (type == FLOAT32) {
        *(__global LooseFloats *)((__global float *)output + index) = values;
    } else if (type == FLOAT16) {
        ushort8 halves;
        STAGE_HALVES(values, &halves);
        *(__global LooseBytes *)((__global ushort *)output + index) = __builtin_astype(halves.lo, uchar8);
        *(__global LooseBytes *)((__global ushort *)output + index + 4) = __builtin_astype(halves.hi, uchar8);
    } else {
        const float8 low = type == INT8 ? -128.0f : 0.0f;
        const float8 rounded = LEAST(GREATEST(values, low), low + 255.0f) + ROUNDER;
        *(__global LooseBytes *)((__global uchar *)output + index) =
            __builtin_convertvector(__builtin_astype(rounded, uint8), uchar8);
    }
}

INLINE void prepare_band(const Preparation *preparation, __global const uchar *image, uint number, int top, int bottom,
                         int left, __global void *output) {
    const int count = LEAST((int)preparation->width - left, BAND);
    const int first = GREATEST(preparation->columns.first - left, 0);
    const int end = LEAST(preparation->columns.end - left, count);
    const uint column_step = preparation->channels_last ? 3 : 1, channel_step = preparation->channels_last ? 1 : BAND;
    Taps taps[BAND];
    Line lines[2], means, deviations, inside;
    uint held[2] = {UINT_MAX, UINT_MAX};
    for (int x = 0; x < BAND; x++) {
        if (x >= first && x < end) taps[x] = taps_at(preparation->columns, left + x, preparation->source_width);
        for (uint channel = 0; channel < 3; channel++) {
            const uint place = x * column_step + channel * channel_step;
            ((float *)&means)[place] = preparation->means[channel];
            ((float *)&deviations)[place] = preparation->deviations[channel];
            ((float *)&inside)[place] = x >= first && x < end;
            ((float *)&lines[0])[place] = ((float *)&lines[1])[place] = 0.0f;
        }
    }
    for (int y = top; y < bottom; y++) {
        const bool covered = y >= preparation->rows.first && y < preparation->rows.end;
        const Taps rows = taps_at(preparation->rows, y, preparation->source_height);
        for (uint row = rows.low; covered && row <= rows.high; row++) {
            // At whole ratios every other row has no weight, and whatever the line holds will do.
            if (held[row % 2] == row || (row > rows.low && rows.high_weight == 0.0f)) continue;
            held[row % 2] = row;
            float *line = (float *)&lines[row % 2];
            for (int x = first; x < end; x++) {
                const float3 pixel = resized_across(preparation, image, row, taps[x], preparation->from_nv12);
                line[x * column_step] = pixel.x;
                line[x * column_step + channel_step] = pixel.y;
                line[x * column_step + 2 * channel_step] = pixel.z;
            }
        }
        const uint planes = preparation->channels_last ? 1 : 3, length = count * column_step;
        for (uint plane = 0; plane < planes; plane++) {
            const uint start =
                (((number * planes + plane) * preparation->height + y) * preparation->width + left) * column_step;
            for (uint done = 0; done < length; done += 8) {
                const uint vector = (plane * BAND + done) / 8;
                const float8 blended =
                    BLEND(rows, lines[rows.low % 2].values[vector], lines[rows.high % 2].values[vector]);
                const float8 pixels =
                    inside.values[vector] * (float)covered > 0.0f ? blended : (float8)preparation->padding;
                const float8 values = (pixels - means.values[vector]) / deviations.values[vector];
                if (done + 8 <= length) store8(output, start + done, values, preparation->type);
                else for (uint lane = 0; done + lane < length; lane++)
                    store(output, start + done + lane, values[lane], preparation->type);
            }
        }
    }
}
#endif

// `size`, if there is one, gets the source's height and width, for the head that follows a network.
KERNEL prepare_image(__global const uchar *restrict images, __global long *restrict size, __global void *restrict output,
                     const Preparation arguments, BYTE_OFFSETS) {
    PLACE(0, images); PLACE(1, size); PLACE(2, output);
    if (size && get_global_id(0) == 0) size[0] = arguments.source_height, size[1] = arguments.source_width;
    const Preparation *preparation = &arguments;
    const uint height = preparation->height, width = preparation->width, lines = preparation->images * height;
#if ALONE
    for (uint line = SHARE(lines, GROUP), end = SHARE(lines, GROUP + 1); line < end;) {
        const uint number = line / height, top = line % height, bottom = LEAST(top + end - line, height);
        for (uint left = 0; left < width; left += BAND)
            prepare_band(preparation, image_at(preparation, images, number), number, top, bottom, left, output);
        line += bottom - top;
    }
#else
    EACH_ITEM(item, lines * width) {
        const uint line = item / width, number = line / height;
        const int x = item - line * width, y = line - number * height;
        float3 pixel = preparation->padding;
        if (x >= preparation->columns.first && x < preparation->columns.end &&
            y >= preparation->rows.first && y < preparation->rows.end) {
            __global const uchar *image = image_at(preparation, images, number);
            const Taps columns = taps_at(preparation->columns, x, preparation->source_width);
            const Taps rows = taps_at(preparation->rows, y, preparation->source_height);
            pixel = BLEND(rows, resized_across(preparation, image, rows.low, columns, preparation->from_nv12),
                          resized_across(preparation, image, rows.high, columns, preparation->from_nv12));
        }
        const float values[3] = {pixel.x, pixel.y, pixel.z};
        UNROLL for (uint channel = 0; channel < 3; channel++) {
            const uint index =
                preparation->channels_last ? 3 * item + channel : item + (2 * number + channel) * height * width;
            store(output, index, (values[channel] - preparation->means[channel]) / preparation->deviations[channel],
                  preparation->type);
        }
    }
#endif
}
