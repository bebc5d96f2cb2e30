// Winograd's F(4x4, 3x3) along one axis and in place, with the points 0, ±NEAR, ±FAR and infinity.
// It follows window.cl.

#define NEAR 0.70710678f
#define FAR 1.41421356f
#define EACH_OF(index, count) UNROLL for (int index = 0; index < (count); index++)

INLINE void transform(Floats *line, int step) {
    const Floats d0 = line[0], d1 = line[step], d2 = line[2 * step], d3 = line[3 * step], d4 = line[4 * step];
    const Floats near_even = d4 - 2.0f * d2, near_odd = d3 - 2.0f * d1, far_even = d4 - 0.5f * d2, far_odd = d3 - 0.5f * d1;
    line[0] = d0 + d4 - 2.5f * d2;
    line[step] = near_even + NEAR * near_odd, line[2 * step] = near_even - NEAR * near_odd;
    line[3 * step] = far_even + FAR * far_odd, line[4 * step] = far_even - FAR * far_odd;
    line[5 * step] = d1 + line[5 * step] - 2.5f * d3;
}

INLINE void transform_back(Floats *line, int step) {
    const Floats near_even = line[step] + line[2 * step], near_odd = line[step] - line[2 * step];
    const Floats far_even = line[3 * step] + line[4 * step], far_odd = line[3 * step] - line[4 * step];
    line[0] += near_even + far_even;
    line[step] = NEAR * near_odd + FAR * far_odd;
    line[2 * step] = 0.5f * near_even + 2.0f * far_even;
    line[3 * step] = line[5 * step] + 0.5f * NEAR * near_odd + 2.0f * FAR * far_odd;
}

INLINE Pixel corner_of(int tile, int down, int across) {
    return (Pixel){tile / across / down, 4 * (tile / across % down), 4 * (tile % across)};
}
