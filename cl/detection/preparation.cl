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
    // An output is a whole frame, or with boxes a crop.
    uint outputs;
    int height, width, least_height, least_width;
    // `variant` is the kernel's own.
    uint letterbox, variant, swaps, channels_last;
    int type;
    float padding, means[3], deviations[3];
} Preparation;

// The part of a frame that one output is made from. With no content, the output is all padding.
typedef struct {
    __global const uchar *frame;
    int2 corner, size;
    Fit fit;
} Source;

// `size`, if there is one, gets the frames' height and width, for the head that follows a network.
#define PREPARATION_ARGUMENTS \
    __global const uchar *restrict frames, __global const float4 *restrict boxes, \
    __global const long *restrict batch_indices, COUNT_INPUT(count), __global long *restrict size, \
    __global void *restrict output, const Preparation arguments, BYTE_OFFSETS
#define BEGIN_PREPARATION \
    PLACE(0, frames); PLACE(1, boxes); PLACE(2, batch_indices); PLACE(3, count); PLACE(4, size); PLACE(5, output); \
    if (size && get_global_id(0) == 0) size[0] = arguments.frames.height, size[1] = arguments.frames.width; \
    const Preparation *preparation = &arguments; \
    const uint outputs = rows_in_use(count, arguments.outputs), height = arguments.height, width = arguments.width

// Adding this leaves a float no fraction, and so rounds it half to even.
#define ROUNDER 12582912.0f

INLINE int nearest_edge(float position, uint length) { return as_int(within(position, 0.0f, length) + ROUNDER) & 0xFFFFF; }

INLINE Source source_of(const Preparation *preparation, __global const uchar *frames, __global const float4 *boxes,
                        __global const long *batch_indices, uint number) {
    const ulong image = !boxes ? number : batch_indices ? batch_indices[number] : 0;
    const uint height = preparation->frames.height, width = preparation->frames.width;
    Source source = {frames, (int2)0, (int2)((int)width, (int)height), {(int2)0, (int2)0}};
    if (boxes) {
        const float4 box = boxes[number];
        source.corner = (int2)(nearest_edge(box.x, width), nearest_edge(box.y, height));
        source.size = (int2)(nearest_edge(box.z, width), nearest_edge(box.w, height)) - source.corner;
    }
    if (image >= preparation->frames.images || source.size.x <= 0 || source.size.y <= 0) return source;
    source.frame += image * preparation->frames.bytes;
    const int2 frame = (int2)(preparation->width, preparation->height);
    const int2 least = (int2)(preparation->least_width, preparation->least_height);
    if (preparation->letterbox < CROP) source.fit = letterboxed(source.size, frame, preparation->letterbox);
    else source.fit = cropped(source.size, frame, least, preparation->letterbox);
    return source;
}

// In the output's order of channels. Neighbouring pixels share their chroma as it is.
INLINE float3 read_pixel(const Preparation *preparation, const Source *source, uint y, uint x, uint format) {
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
    return preparation->swaps ? pixel.zyx : pixel;
}

INLINE void store(__global void *output, uint index, float value, int type) {
    const float low = type == INT8 ? -128.0f : 0.0f;
    if (type == FLOAT32) ((__global float *)output)[index] = value;
    else if (type == FLOAT16) STORE_HALF(value, (__global half *)output + index);
    else ((__global uchar *)output)[index] = as_uint(within(value, low, low + 255.0f) + ROUNDER);
}

INLINE void store_pixel(const Preparation *preparation, __global void *output, uint number, uint y, uint x, float3 pixel) {
    const uint plane = preparation->height * preparation->width, place = y * preparation->width + x;
    const float values[3] = {pixel.x, pixel.y, pixel.z};
    UNROLL for (uint channel = 0; channel < 3; channel++) {
        const uint index = 3 * number * plane + (preparation->channels_last ? 3 * place + channel : channel * plane + place);
        store(output, index, (values[channel] - preparation->means[channel]) / preparation->deviations[channel],
              preparation->type);
    }
}
