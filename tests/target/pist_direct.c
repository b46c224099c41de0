/* kernels.run_pist_step written directly in C, in saturating q16 or, with FLOATING, in f32.
 * It has no operation counters, and its dot products do not check for overflow. */
#include <math.h>
#include <stdint.h>

#define NODES 16

#ifdef FLOATING
typedef float real;
typedef float wide;
#define ONE 1.0f
#define add(a, b) ((a) + (b))
#define subtract(a, b) ((a) - (b))
#define product(a, b) ((a) * (b))
#define narrow(sum) (sum)
#define divide(a, b) ((a) / (b))
#define divide_by_int(a, n) ((a) / (float)(n))
#define wide_root(sum) sqrtf(sum)
#define root(a) sqrtf(a)
#else
typedef int32_t real;
typedef int64_t wide;
#define ONE 65536
#define product(a, b) ((wide)(a) * (b))
#define divide(a, b) quotient((wide)(a) * ONE, b)
#define divide_by_int(a, n) quotient(a, n)
#define root(a) wide_root((wide)(a) * ONE)

static inline real saturate(wide x) { return x == (real)x ? (real)x : x < 0 ? INT32_MIN : INT32_MAX; }

static inline real narrow(wide x) { return saturate((x + ONE / 2) >> 16); }

static inline real add(real a, real b) {
    real sum;
    return __builtin_add_overflow(a, b, &sum) ? (a < 0 ? INT32_MIN : INT32_MAX) : sum;
}

static inline real subtract(real a, real b) {
    real difference;
    return __builtin_sub_overflow(a, b, &difference) ? (a < 0 ? INT32_MIN : INT32_MAX) : difference;
}

static real quotient(wide a, int32_t b) { return saturate((a + (a < 0 ? -b : b) / 2) / b); }

static real wide_root(wide square) {
    uint64_t rest = (uint64_t)square, result = 0, bit = UINT64_C(1) << 60;
    while (bit > rest) bit >>= 2;
    for (; bit; bit >>= 2) {
        uint64_t trial = result + bit;
        result >>= 1;
        if (rest >= trial) {
            rest -= trial;
            result += bit;
        }
    }
    return (real)(result + (rest > result));
}
#endif

static inline real multiply(real a, real b) { return narrow(product(a, b)); }

static wide sum_of_products(const real *a, const real *b, int count) {
    wide sum = 0;
    for (int i = 0; i < count; i++) sum += product(a[i], b[i]);
    return sum;
}

typedef struct {
    int32_t count;
    real squares[NODES][NODES], basis[2][NODES], image[2][NODES], positions[2][NODES];
} Pist;

Pist firmware;
unsigned firmware_flops, firmware_saturations;

void firmware_step(Pist *s) {
    const int count = s->count;
    for (int axis = 0; axis < 2; axis++) {
        real *column = s->basis[axis], *image = s->image[axis], mean = 0;
        for (int i = 0; i < count; i++) {
            real total = 0;
            for (int j = 0; j < count; j++) total = add(total, multiply(s->squares[i][j], column[j]));
            image[i] = total;
            mean = add(mean, total);
        }
        mean = divide_by_int(mean, count);
        for (int i = 0; i < count; i++) image[i] = multiply(subtract(mean, image[i]), ONE / 2);
    }
    for (int axis = 0; axis < 2; axis++) {
        real *column = s->basis[axis], *image = s->image[axis];
        if (axis == 1) {
            real overlap = narrow(sum_of_products(image, s->basis[0], count));
            for (int i = 0; i < count; i++) image[i] = subtract(image[i], multiply(overlap, s->basis[0][i]));
        }
        real value = wide_root(sum_of_products(image, image, count));
        real inverse = divide(ONE, value), length = root(value);
        for (int i = 0; i < count; i++) {
            column[i] = multiply(image[i], inverse);
            s->positions[axis][i] = multiply(column[i], length);
        }
    }
}
