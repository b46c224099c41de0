/* Operators whose firmware semantics differ from C's. Only firmware.c includes this file. */
#ifndef FIRMWARE_ARITHMETIC_H
#define FIRMWARE_ARITHMETIC_H

/* Integers wrap, and a product is rounded before it is added. For compilers other than GCC, pass
 * the equivalents of -fwrapv and -ffp-contract=off. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("wrapv", "fp-contract=off")
#endif

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "firmware.h"

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#define COLD static __attribute__((cold, noinline))
#else
#define INLINE static inline
#define COLD static
#endif

/* Called on a failed assertion or an integer division by zero. It must not return. */
#ifndef FIRMWARE_FAULT
#define FIRMWARE_FAULT() abort()
#endif

#ifdef FIRMWARE_UNCOUNTED
#define SPEND(flops) ((void)(flops))
#else
INLINE void firmware_spend(int32_t flops) { firmware_flops += (unsigned)flops; }
#define SPEND(flops) firmware_spend(flops)
#endif
#define SPEND_EACH(flops, iterations) SPEND((flops) * (iterations))

#ifdef __GNUC__
INLINE bool has_sum_overflow_i32(int32_t a, int32_t b) { return __builtin_add_overflow(a, b, &a); }
INLINE bool has_difference_overflow_i32(int32_t a, int32_t b) { return __builtin_sub_overflow(a, b, &a); }
#else
INLINE bool has_sum_overflow_i32(int32_t a, int32_t b) { return (int64_t)a + b != a + b; }
INLINE bool has_difference_overflow_i32(int32_t a, int32_t b) { return (int64_t)a - b != a - b; }
#endif

#define FIRMWARE_EXTREMES(type, suffix)                                \
    INLINE type min_##suffix(type a, type b) { return b < a ? b : a; } \
    INLINE type max_##suffix(type a, type b) { return b > a ? b : a; }

/* Division rounds down, and a negative or oversized shift count shifts out all bits. */
#define FIRMWARE_INTEGERS(type, suffix, bits)                    \
    FIRMWARE_EXTREMES(type, suffix)                              \
    INLINE type abs_##suffix(type a) { return a < 0 ? -a : a; }  \
    INLINE type shift_left_##suffix(type a, type by) {           \
        return (u##type)by < bits ? (type)((u##type)a << by) : 0; \
    }                                                            \
    INLINE type shift_right_##suffix(type a, type by) {          \
        return a >> ((u##type)by < bits ? by : bits - 1);        \
    }                                                            \
    static inline type floor_divide_##suffix(type a, type b) {   \
        if (b == 0) FIRMWARE_FAULT();                            \
        if (b == -1) return -a;                                  \
        return a / b - ((a ^ b) < 0 && a % b != 0);              \
    }                                                            \
    static inline type modulo_##suffix(type a, type b) {         \
        if (b == 0) FIRMWARE_FAULT();                            \
        type rem = b == -1 ? 0 : a % b;                         \
        return rem != 0 && (rem ^ b) < 0 ? rem + b : rem;    \
    }

/* Conversions saturate, and map NaN to 0. Values that fit in 32 bits take a fast path. */
#define FIRMWARE_REALS(type, suffix, f)                                               \
    FIRMWARE_EXTREMES(type, suffix)                                                   \
    INLINE type abs_##suffix(type x) { return fabs##f(x); }                           \
    INLINE type sqrt_##suffix(type x) { return sqrt##f(x < 0 ? 0 : x); }              \
    static inline int32_t int_from_##suffix(type x) {                                 \
        if (fabs##f(x) < 0x1p31##f) return (int32_t)x;                                \
        return x > 0 ? INT32_MAX : x < 0 ? INT32_MIN : 0;                             \
    }                                                                                 \
    static inline int64_t long_from_##suffix(type x) {                                \
        if (fabs##f(x) < 0x1p31##f) return (int32_t)x;                                \
        if (fabs##f(x) < 0x1p63##f) return (int64_t)x;                                \
        return x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;                             \
    }                                                                                 \
    static inline int64_t floor_##suffix(type x) {                                    \
        if (!(fabs##f(x) < 0x1p31##f)) return long_from_##suffix(floor##f(x));        \
        int32_t truncated = (int32_t)x;                                                   \
        return truncated - (x < (type)truncated);                                             \
    }

FIRMWARE_INTEGERS(int32_t, i32, 32)
FIRMWARE_INTEGERS(int64_t, i64, 64)
FIRMWARE_REALS(float, f32, f)
FIRMWARE_REALS(double, f64, )

static inline float float_from_i64(int64_t n) { return (int32_t)n == n ? (float)(int32_t)n : (float)n; }

INLINE double exp_f64(double x) { return exp(x); }
INLINE double log_f64(double x) { return log(x < 0 ? 0 : x); }

INLINE int32_t reinterpret_f32(float x) {
    union { float real; int32_t bits; } value = {.real = x};
    return value.bits;
}

INLINE float reinterpret_i32(int32_t bits) {
    union { float real; int32_t bits; } value = {.bits = bits};
    return value.real;
}

#endif
