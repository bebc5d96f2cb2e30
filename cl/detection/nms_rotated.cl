// nms_rotated: a turned box's score becomes NaN if any better box overlaps it too much, whatever becomes of that one.
// Each box stands for a Gaussian of its own variance, and two are compared by their Bhattacharyya distance.

#include "group.cl"

typedef struct {
    uint capacity;
    // The distance under which two boxes overlap too much.
    float nearest;
} Rotation;

// The variances along x and y, and the covariance.
INLINE float3 spread_of(float2 size, float angle) {
    const float along = size.x * size.x / 12.0f, across = size.y * size.y / 12.0f, cosine = cos(angle), sine = sin(angle);
    return (float3)(along * cosine * cosine + across * sine * sine, along * sine * sine + across * cosine * cosine,
                    (along - across) * cosine * sine);
}

INLINE float determinant_of(float3 spread) { return GREATEST(spread.x * spread.y - spread.z * spread.z, 0.0f); }

INLINE float distance_between(float2 apart, float3 one, float3 other) {
    const float3 sum = one + other;
    const float joint = determinant_of(sum), own = sqrt(determinant_of(one) * determinant_of(other));
    const float offset = sum.x * apart.y * apart.y + sum.y * apart.x * apart.x - 2.0f * sum.z * apart.x * apart.y;
    return 0.25f * offset / (joint + 1e-7f) + 0.5f * log(joint / (4.0f * own + 1e-7f) + 1e-7f);
}

KERNEL nms_rotated(__global const float4 *restrict boxes, __global const float *restrict angles,
                   __global const float *restrict scores, __global const long *restrict classes,
                   __global const long *restrict batch_indices, COUNT_INPUT(count), __global float *restrict survivors,
                   const Rotation arguments, BYTE_OFFSETS) {
    PLACE(0, boxes); PLACE(1, angles); PLACE(2, scores); PLACE(3, classes); PLACE(4, batch_indices); PLACE(5, count);
    PLACE(6, survivors);
    const uint rows = rows_in_use(count, arguments.capacity);
    EACH_ITEM(row, rows) {
        const float2 size = boxes[row].zw - boxes[row].xy, centre = 0.5f * (boxes[row].xy + boxes[row].zw);
        const float3 spread = spread_of(size, angles[row]);
        const float score = scores[row];
        bool survives = true;
        for (uint other = 0; other < rows && survives; other++) {
            if (!(scores[other] > score || (scores[other] == score && other < row))) continue;
            if (classes && classes[other] != classes[row]) continue;
            if (batch_indices && batch_indices[other] != batch_indices[row]) continue;
            const float4 rival = boxes[other];
            const float2 other_size = rival.zw - rival.xy, apart = centre - 0.5f * (rival.xy + rival.zw);
            // No variance is over a twelfth of the squared sides, which rules out most pairs cheaply.
            const float2 sides = size * size + other_size * other_size;
            if (3.0f * (apart.x * apart.x + apart.y * apart.y) > arguments.nearest * (sides.x + sides.y)) continue;
            survives = !(distance_between(apart, spread, spread_of(other_size, angles[other])) < arguments.nearest);
        }
        survivors[row] = survives ? score : NAN;
    }
}
