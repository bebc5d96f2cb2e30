// What the kernels that prepare images share: reading frames in each format, finding a crop, and writing the output.

#include "group.cl"
#include "detection/letterbox.cl"

// The numbers are those of frames.py.
enum { RGB, BGR, RGBA, BGRA, GREY, NV12, I420, YUYV };

typedef struct {
    uint images, height, width, bytes, format;
    // Of YUV: the level of black, the gain on light, and those from red to red, red to green, blue to green and blue to blue.
    float black, light, red_red, red_green, blue_green, blue_blue;
} Frames;

typedef struct {
    Frames frames;
    // An output is a whole frame, or with boxes or placements a crop.
    uint outputs, channels;
    int height, width, least_height, least_width;
    // The fields of `Source` for a whole frame, which the host works out. Each is an x and a y.
    int corner[2], size[2], padding[2], content[2];
    // The image reaches no further into the output than this.
    int shown[2];
    // What a filter's weights are rounded to multiples of, or 0.
    float units[2];
    // `variant` is the kernel's own.
    uint letterbox, variant, swaps, channels_last;
    int type;
    float fillers[4], means[4], deviations[4];
} Preparation;

// The part of a frame that one output is made from. With no content, the output is all padding.
typedef struct {
    __global const uchar *frame;
    int2 corner, size;
    Fit fit;
    int2 shown;
    float2 units;
} Source;

// A row of the table that prepare_crops.py makes. Each is an x and a y.
typedef struct {
    int corner[2], size[2], padding[2], content[2], shown[2], unit_bits[2], whole[2];
} Placement;

// `size`, if there is one, gets the height and width of the frames or of each crop, for the head that follows a network.
#define PREPARATION_ARGUMENTS \
    __global const uchar *restrict frames, __global const float4 *restrict boxes, \
    __global const long *restrict batch_indices, COUNT_INPUT(count), __global const Placement *restrict placements, \
    __global long *restrict size, __global void *restrict output, const Preparation arguments, BYTE_OFFSETS
#define BEGIN_PREPARATION \
    PLACE(0, frames); PLACE(1, boxes); PLACE(2, batch_indices); PLACE(3, count); PLACE(4, placements); PLACE(5, size); \
    PLACE(6, output); \
    if (placements) EACH_ITEM(crop, arguments.outputs) \
        size[2 * crop] = placements[crop].whole[1], size[2 * crop + 1] = placements[crop].whole[0]; \
    if (size && !placements && get_global_id(0) == 0) size[0] = arguments.frames.height, size[1] = arguments.frames.width; \
    const Preparation *preparation = &arguments; \
    const uint outputs = rows_in_use(count, arguments.outputs), height = arguments.height, width = arguments.width

// Adding this leaves a float no fraction, and so rounds it half to even.
#define ROUNDER 12582912.0f

INLINE int nearest_edge(float position, uint length) { return as_int(within(position, 0.0f, length) + ROUNDER) & 0xFFFFF; }

#define PAIR(values) (int2)((values)[0], (values)[1])

INLINE bool is_sound(__global const Placement *placement, uint axis, int length) {
    const int corner = placement->corner[axis], size = placement->size[axis];
    const int padding = placement->padding[axis], content = placement->content[axis];
    return corner >= 0 && size > 0 && size <= length - corner && content > 0 && content <= 1 << 24 &&
           padding >= -(1 << 24) && padding <= 1 << 24 && placement->shown[axis] > 0;
}

INLINE float unit_of(int bits) { return bits > 0 && bits < 32 ? as_float((127 - bits) << 23) : 0.0f; }

INLINE Source placed_source(const Frames *frames, __global const uchar *frame, __global const Placement *placement) {
    Source source = {frame, (int2)0, (int2)0, {(int2)0, (int2)0}, (int2)0, (float2)0.0f};
    if (!is_sound(placement, 0, frames->width) || !is_sound(placement, 1, frames->height)) return source;
    source.corner = PAIR(placement->corner), source.size = PAIR(placement->size), source.shown = PAIR(placement->shown);
    source.fit.padding = PAIR(placement->padding), source.fit.content = PAIR(placement->content);
    source.units = (float2)(unit_of(placement->unit_bits[0]), unit_of(placement->unit_bits[1]));
    return source;
}

INLINE Source source_of(const Preparation *preparation, __global const uchar *frames, __global const float4 *boxes,
                        __global const long *batch_indices, __global const Placement *placements, uint number) {
    if (placements) return placed_source(&preparation->frames, frames, placements + number);
    const int2 shown = PAIR(preparation->shown);
    const float2 units = (float2)(preparation->units[0], preparation->units[1]);
    if (!boxes) {
        const Fit fit = {PAIR(preparation->padding), PAIR(preparation->content)};
        return (Source){frames + (ulong)number * preparation->frames.bytes, PAIR(preparation->corner), PAIR(preparation->size), fit,
                        shown, units};
    }
    const ulong image = batch_indices ? batch_indices[number] : 0;
    const uint height = preparation->frames.height, width = preparation->frames.width;
    const float4 box = boxes[number];
    Source source = {frames, (int2)(nearest_edge(box.x, width), nearest_edge(box.y, height)), (int2)0, {(int2)0, (int2)0}, shown, units};
    source.size = (int2)(nearest_edge(box.z, width), nearest_edge(box.w, height)) - source.corner;
    if (image >= preparation->frames.images || source.size.x <= 0 || source.size.y <= 0) return source;
    source.frame += image * preparation->frames.bytes;
    const int2 frame = (int2)(preparation->width, preparation->height);
    const int2 least = (int2)(preparation->least_width, preparation->least_height);
    if (preparation->letterbox < CROP) source.fit = letterboxed(source.size, frame, preparation->letterbox);
    else source.fit = cropped(source.size, frame, least, preparation->letterbox);
    return source;
}

// In the output's order of channels. Neighbouring pixels share their chroma as it is. Grey is weighed as in Pillow.
INLINE float4 read_pixel(const Preparation *preparation, const Source *source, uint y, uint x, uint format, uint channels) {
    const Frames *frames = &preparation->frames;
    __global const uchar *frame = source->frame;
    y += source->corner.y, x += source->corner.x;
    const uint width = frames->width, place = y * width + x, pixels = frames->height * width;
    float3 pixel;
    if (format <= BGRA) {
        __global const uchar *bytes = frame + (format <= BGR ? 3 : 4) * place;
        pixel = (float3)((float)bytes[0], (float)bytes[1], (float)bytes[2]);
    } else if (format == GREY) {
        pixel = frame[place];
    } else {
        const uint chroma = format == NV12   ? pixels + y / 2 * width + (x & ~1u)
                            : format == I420 ? pixels + y / 2 * (width / 2) + x / 2
                                             : 2 * (place & ~1u) + 1;
        const float level = frame[format == YUYV ? 2 * place : place] - frames->black;
        const float light = frames->light * GREATEST(level, 0.0f), blue = frame[chroma] - 128;
        const float red = frame[chroma + (format == NV12 ? 1 : format == I420 ? pixels / 4 : 2)] - 128;
        pixel = (float3)(within(light + frames->red_red * red, 0.0f, 255.0f),
                         within(light - frames->red_green * red - frames->blue_green * blue, 0.0f, 255.0f),
                         within(light + frames->blue_blue * blue, 0.0f, 255.0f));
    }
    if (preparation->swaps) pixel = pixel.zyx;
    if (channels == 1) pixel = (int)((19595.0f * pixel.x + 38470.0f * pixel.y + 7471.0f * pixel.z + 32768.0f) * 0x1p-16f);
    return (float4)(pixel, channels == 4 && (format == RGBA || format == BGRA) ? frame[4 * place + 3] : 255.0f);
}

INLINE void store(__global void *output, uint index, float value, int type) {
    const float low = type == INT8 ? -128.0f : 0.0f;
    if (type == FLOAT32) ((__global float *)output)[index] = value;
    else if (type == FLOAT16) STORE_HALF(value, (__global half *)output + index);
    else ((__global uchar *)output)[index] = as_uint(within(value, low, low + 255.0f) + ROUNDER);
}

// Outside the image's place, it stores the padding.
INLINE void store_pixel(const Preparation *preparation, __global void *output, uint number, uint y, uint x, float4 pixel,
                        bool is_inside) {
    const uint plane = preparation->height * preparation->width, place = y * preparation->width + x;
    const uint channels = preparation->channels;
    const float values[4] = {pixel.x, pixel.y, pixel.z, pixel.w};
    UNROLL for (uint channel = 0; channel < 4; channel++) {
        if (channel >= channels) break;
        const uint index = preparation->channels_last ? channels * place + channel : channel * plane + place;
        const float level = is_inside ? values[channel] : preparation->fillers[channel];
        store(output, channels * number * plane + index,
              (level - preparation->means[channel]) / preparation->deviations[channel], preparation->type);
    }
}
