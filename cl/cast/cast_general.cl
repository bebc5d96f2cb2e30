// cast_general: any two types, on any device. A work-group takes a share of the elements.

#include "cast/cast.cl"

KERNEL cast_general(__global const void *restrict source, __global void *restrict target, const Conversion conversion,
                    BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
    const uint first = get_group_id(0) * conversion.share, end = LEAST(first + conversion.share, conversion.count);
    for (uint index = first + get_local_id(0); index < end; index += GROUP_SIZE) {
        ulong bits;
        switch (BITS_OF(conversion.from)) {
            case 8: bits = ((__global const uchar *)source)[index]; break;
            case 16: bits = ((__global const ushort *)source)[index]; break;
            case 32: bits = ((__global const uint *)source)[index]; break;
            default: bits = ((__global const ulong *)source)[index];
        }
        bits = convert(bits, conversion.from, conversion.to);
        switch (BITS_OF(conversion.to)) {
            case 8: ((__global uchar *)target)[index] = bits; break;
            case 16: ((__global ushort *)target)[index] = bits; break;
            case 32: ((__global uint *)target)[index] = bits; break;
            default: ((__global ulong *)target)[index] = bits;
        }
    }
}
