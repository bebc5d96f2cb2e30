// prepare_image: resizes, pads, reorders, normalises and converts in one pass over the output.
// `variant` asks for OpenCV's arithmetic on bytes, with weights of 11 bits and a result in whole levels.

#include "detection/preparation.cl"
#include "detection/taps.cl"

INLINE Span span_of(int padding, int content, int length, int shown) {
    return (Span){padding, LEAST(padding + content, shown), padding, (float)length / GREATEST(content, 1), -0.5f};
}

#define COLUMNS(source) span_of((source).fit.padding.x, (source).fit.content.x, (source).size.x, (source).shown.x)
#define ROWS(source) span_of((source).fit.padding.y, (source).fit.content.y, (source).size.y, (source).shown.y)

// OpenCV works a position out in doubles. In floats it is wrong often enough to change a weight, so integers correct it.
INLINE float exact_position(Span span, int pixel, uint length, uint content) {
    const uint whole = within((pixel - span.origin + 0.5f) * span.step, 0.0f, length);
    const int rest = (2 * (uint)(pixel - span.first) + 1) * length - (2 * whole + 1) * content;
    return whole + (float)rest / (2 * GREATEST(content, 1));
}

INLINE Taps weighed(const Preparation *preparation, const Source *source, int pixel, bool is_row) {
    const Span span = is_row ? ROWS(*source) : COLUMNS(*source);
    const int length = is_row ? source->size.y : source->size.x;
    Taps taps = taps_at(span, pixel, GREATEST(length, 1));
    if (preparation->variant) {
        const float position = exact_position(span, pixel, length, is_row ? source->fit.content.y : source->fit.content.x);
        taps = taps_around(position, GREATEST(length, 1));
        // Past the first or the last row, OpenCV blends that row with itself, which rounds differently.
        if (is_row && position < 0.0f) taps = (Taps){0, 0, 0.0f, GREATEST(position + 1.0f, 0.0f)};
        if (is_row && position > length - 1) taps.high_weight = LEAST(position - (length - 1), 1.0f);
        taps.high_weight = as_int(taps.high_weight * 2048.0f + ROUNDER) & 0xFFF;
        taps.low_weight = 2048.0f - taps.high_weight;
    }
    return taps;
}

INLINE float4 resized_across(const Preparation *preparation, const Source *source, uint y, Taps taps, uint format,
                             uint channels) {
    return BLEND(taps, read_pixel(preparation, source, y, taps.low, format, channels),
                 read_pixel(preparation, source, y, taps.high, format, channels));
}

// Of integers that have been resized across.
#define IN_LEVELS(taps, low, high) \
    (((((low) >> 4) * (int)(taps).low_weight >> 16) + (((high) >> 4) * (int)(taps).high_weight >> 16) + 2) >> 2)

#if ALONE
// The columns made at a time. A line holds them in the output's order: as planes of BAND, or pixel by pixel.
#define BAND 256

typedef float8 __attribute__((aligned(4), may_alias)) LooseFloats;
typedef uchar8 __attribute__((aligned(1), may_alias)) LooseBytes;

typedef struct {
    float8 values[4 * BAND / 8];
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

INLINE void fill_line(const Preparation *preparation, const Source *source, uint row, const Taps *taps, int first, int end,
                      float *line, uint format, uint channels) {
    const uint column_step = preparation->channels_last ? channels : 1, channel_step = preparation->channels_last ? 1 : BAND;
    for (int x = first; x < end; x++) {
        const float4 pixel = resized_across(preparation, source, row, taps[x], format, channels);
        line[x * column_step] = pixel.x;
        if (channels == 1) continue;
        line[x * column_step + channel_step] = pixel.y;
        line[x * column_step + 2 * channel_step] = pixel.z;
        if (channels == 4) line[x * column_step + 3 * channel_step] = pixel.w;
    }
}

INLINE void prepare_band(const Preparation *preparation, const Source *source, uint number, int top, int bottom,
                         int left, __global void *output) {
    const Span across = COLUMNS(*source), down = ROWS(*source);
    const int count = LEAST(preparation->width - left, BAND);
    const uint channels = preparation->channels, format = preparation->frames.format;
    const int first = GREATEST(across.first - left, 0);
    const int end = LEAST(across.end - left, count);
    const uint column_step = preparation->channels_last ? channels : 1, channel_step = preparation->channels_last ? 1 : BAND;
    Taps taps[BAND];
    Line lines[2], fillers, means, deviations, inside;
    uint held[2] = {UINT_MAX, UINT_MAX};
    for (int x = 0; x < BAND; x++) {
        if (x >= first && x < end) taps[x] = weighed(preparation, source, left + x, false);
        for (uint channel = 0; channel < channels; channel++) {
            const uint place = x * column_step + channel * channel_step;
            ((float *)&fillers)[place] = preparation->fillers[channel];
            ((float *)&means)[place] = preparation->means[channel];
            ((float *)&deviations)[place] = preparation->deviations[channel];
            ((float *)&inside)[place] = x >= first && x < end;
            ((float *)&lines[0])[place] = ((float *)&lines[1])[place] = 0.0f;
        }
    }
    for (int y = top; y < bottom; y++) {
        const bool covered = y >= down.first && y < down.end;
        const Taps rows = weighed(preparation, source, y, true);
        for (uint row = rows.low; covered && row <= rows.high; row++) {
            // At whole ratios every other row has no weight, and whatever the line holds will do.
            if (held[row % 2] == row || (row > rows.low && rows.high_weight == 0.0f)) continue;
            held[row % 2] = row;
            float *line = (float *)&lines[row % 2];
            // The commonest formats get a loop with no choices in it.
            if (format <= BGR && channels == 3) fill_line(preparation, source, row, taps, first, end, line, RGB, 3);
            else fill_line(preparation, source, row, taps, first, end, line, format, channels);
        }
        const uint planes = preparation->channels_last ? 1 : channels, length = count * column_step;
        for (uint plane = 0; plane < planes; plane++) {
            const uint start =
                (((number * planes + plane) * preparation->height + y) * preparation->width + left) * column_step;
            for (uint done = 0; done < length; done += 8) {
                const uint vector = (plane * BAND + done) / 8;
                const float8 low = lines[rows.low % 2].values[vector], high = lines[rows.high % 2].values[vector];
                float8 blended = BLEND(rows, low, high);
                if (preparation->variant) {
                    const int8 lows = __builtin_convertvector(low, int8), highs = __builtin_convertvector(high, int8);
                    blended = __builtin_convertvector(IN_LEVELS(rows, lows, highs), float8);
                }
                const float8 pixels = inside.values[vector] * (float)covered > 0.0f ? blended : fillers.values[vector];
                const float8 values = (pixels - means.values[vector]) / deviations.values[vector];
                if (done + 8 <= length) store8(output, start + done, values, preparation->type);
                else for (uint lane = 0; done + lane < length; lane++)
                    store(output, start + done + lane, values[lane], preparation->type);
            }
        }
    }
}
#endif

KERNEL prepare_image(PREPARATION_ARGUMENTS) {
    BEGIN_PREPARATION;
    const uint lines = outputs * height;
#if ALONE
    for (uint line = SHARE(lines, GROUP), end = SHARE(lines, GROUP + 1); line < end;) {
        const uint number = line / height, top = line % height, bottom = LEAST(top + end - line, height);
        const Source source = source_of(preparation, frames, boxes, batch_indices, placements, number);
        for (uint left = 0; left < width; left += BAND) prepare_band(preparation, &source, number, top, bottom, left, output);
        line += bottom - top;
    }
#else
    EACH_ITEM(item, lines * width) {
        const uint line = item / width, number = line / height, format = preparation->frames.format;
        const int x = item - line * width, y = line - number * height;
        const Source source = source_of(preparation, frames, boxes, batch_indices, placements, number);
        const Span across = COLUMNS(source), down = ROWS(source);
        const bool is_inside = x >= across.first && x < across.end && y >= down.first && y < down.end;
        float4 pixel = 0.0f;
        if (is_inside) {
            const Taps columns = weighed(preparation, &source, x, false);
            const Taps rows = weighed(preparation, &source, y, true);
            const float4 low = resized_across(preparation, &source, rows.low, columns, format, arguments.channels);
            const float4 high = resized_across(preparation, &source, rows.high, columns, format, arguments.channels);
            pixel = BLEND(rows, low, high);
            if (preparation->variant) pixel = convert_float4(IN_LEVELS(rows, convert_int4(low), convert_int4(high)));
        }
        store_pixel(preparation, output, number, y, x, pixel, is_inside);
    }
#endif
}
