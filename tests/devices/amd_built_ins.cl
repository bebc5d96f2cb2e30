// What ROCm's library has and Debian's lacks. Left as calls, these would hide how many registers a kernel needs.

#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define BUILT_IN static inline __attribute__((always_inline, overloadable))

#define get_sub_group_size() __builtin_amdgcn_wavefrontsize()
#define get_sub_group_local_id() __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0))
#define get_sub_group_id() (__builtin_amdgcn_workitem_id_x() / get_sub_group_size())
#define get_num_sub_groups() (GROUP_SIZE / get_sub_group_size())
#define sub_group_all(holds) (__builtin_amdgcn_ballot_w64(!(holds)) == 0)
BUILT_IN float told(float value, uint lane) { return as_float(__builtin_amdgcn_readlane(as_int(value), lane)); }
BUILT_IN half told(half value, uint lane) { return as_half((ushort)__builtin_amdgcn_readlane(as_ushort(value), lane)); }
#define sub_group_broadcast told

#define vload_half(index, address) ((float)(address)[index])
#define vloada_half2(index, address) __builtin_convertvector(((__global const half2 *)(address))[index], float2)
#define vloada_half4(index, address) __builtin_convertvector(((__global const half4 *)(address))[index], float4)
#define vstore_half(value, index, address) ((address)[index] = (half)(value))
#define vstorea_half4(values, index, address) (((__global half4 *)(address))[index] = __builtin_convertvector(values, half4))
