#ifndef SW_BASE_INLINE_H
#define SW_BASE_INLINE_H

/* For a function in a header that GPU kernels call too. */
#ifdef __CUDACC__
#define SW_INLINE static inline __host__ __device__
#else
#define SW_INLINE static inline
#endif

#endif
