/* What NNAPI cannot express runs here, between its subnets. These kernels are plain, not fast. */
#include <math.h>
#include <string.h>

#include "prefix_internal.h"

/* Floats compute in `real`, and all other types in `whole`. Loading an element sets both. */
typedef struct {
    bool is_real;
    double real;
    int64_t whole;
} Number;

static Number real(double x) {
    /* C leaves the conversion undefined outside the range. */
    const int64_t truncated = fabs(x) < 0x1p63 ? (int64_t)x : x > 0 ? INT64_MAX : INT64_MIN;
    return (Number){true, x, truncated};
}

static Number whole(int64_t x) { return (Number){false, (double)x, x}; }

/* Unsigned arithmetic wraps, where signed overflow is undefined. */
static Number wrapped(uint64_t x) { return whole((int64_t)x); }

#define EACH_TYPE(CASE)                                                       \
    CASE(INT8, int8_t, whole) CASE(UINT8, uint8_t, whole)                     \
    CASE(INT16, int16_t, whole) CASE(UINT16, uint16_t, whole)                 \
    CASE(INT32, int32_t, whole) CASE(UINT32, uint32_t, whole)                 \
    CASE(INT64, int64_t, whole) CASE(FLOAT32, float, real) CASE(FLOAT64, double, real)

static size_t element_bytes(const Tensor *x) {
    switch (x->buffer->type) {
#define SIZE(name, type, field) case PREFIX_TYPE_##name: return sizeof(type);
        EACH_TYPE(SIZE)
    default: return 1;
    }
}

static uint8_t *element(const Tensor *x, int64_t at) {
    return x->data + (size_t)at * element_bytes(x);
}

/* By memcpy, since the weights may be aligned to four bytes only. */
static Number load(const Tensor *x, int64_t at) {
    switch (x->buffer->type) {
#define LOAD(name, type, field)                   \
    case PREFIX_TYPE_##name: {                    \
        type item;                                \
        memcpy(&item, element(x, at), sizeof item); \
        return field(item);                       \
    }
        EACH_TYPE(LOAD)
    default: return whole(*element(x, at) != 0);
    }
}

static void store(const Tensor *y, int64_t at, Number x) {
    switch (y->buffer->type) {
#define STORE(name, type, field)                  \
    case PREFIX_TYPE_##name: {                    \
        const type item = (type)x.field;          \
        memcpy(element(y, at), &item, sizeof item); \
        break;                                    \
    }
        EACH_TYPE(STORE)
    default: *element(y, at) = x.real != 0;
    }
}

static bool is_less(Number a, Number b) { return a.is_real ? a.real < b.real : a.whole < b.whole; }

static bool is_equal(Number a, Number b) {
    return a.is_real ? a.real == b.real : a.whole == b.whole;
}

static double on_reals(Function function, double a, double b, bool is_float32) {
    switch (function) {
    case FUNCTION_ABS: return fabs(a);
    case FUNCTION_NEG: return -a;
    case FUNCTION_SIGN: return (a > 0) - (a < 0);
    case FUNCTION_CEIL: return ceil(a);
    case FUNCTION_FLOOR: return floor(a);
    case FUNCTION_ROUND: return nearbyint(a);
    case FUNCTION_COS: return cos(a);
    case FUNCTION_SIN: return sin(a);
    case FUNCTION_EXP: return exp(a);
    case FUNCTION_LOG: return log(a);
    case FUNCTION_SQRT: return sqrt(a);
    case FUNCTION_RSQRT: return 1 / sqrt(a);
    case FUNCTION_ADD: return a + b;
    case FUNCTION_SUB: return a - b;
    case FUNCTION_MUL: return a * b;
    case FUNCTION_DIV: return a / b;
    case FUNCTION_FLOOR_DIV: return floor(is_float32 ? (double)(float)(a / b) : a / b);
    case FUNCTION_FLOOR_MOD: a = fmod(a, b); return a != 0 && (a < 0) != (b < 0) ? a + b : a;
    case FUNCTION_POW: return pow(a, b);
    case FUNCTION_ATAN2: return atan2(a, b);
    default: return a;
    }
}

static Number power(uint64_t base, int64_t exponent) {
    uint64_t result = 1;
    for (; exponent > 0; exponent /= 2, base *= base) result *= exponent % 2 ? base : 1;
    return wrapped(result);
}

static Number divide(Function function, int64_t a, int64_t b) {
    /* The lowest integer over -1 would trap. */
    if (b == -1) return wrapped(function == FUNCTION_FLOOR_MOD ? 0 : 0 - (uint64_t)a);
    const bool rounds_up = a % b && (a < 0) != (b < 0);
    if (function == FUNCTION_FLOOR_MOD) return whole(a % b + (rounds_up ? b : 0));
    return whole(a / b - (function == FUNCTION_FLOOR_DIV && rounds_up));
}

static Number on_wholes(Function function, int64_t a, int64_t b, int *status) {
    switch (function) {
    case FUNCTION_ABS: return wrapped(a < 0 ? 0 - (uint64_t)a : (uint64_t)a);
    case FUNCTION_NEG: return wrapped(0 - (uint64_t)a);
    case FUNCTION_SIGN: return whole((a > 0) - (a < 0));
    case FUNCTION_NOT: return whole(!a);
    case FUNCTION_ADD: return wrapped((uint64_t)a + (uint64_t)b);
    case FUNCTION_SUB: return wrapped((uint64_t)a - (uint64_t)b);
    case FUNCTION_MUL: return wrapped((uint64_t)a * (uint64_t)b);
    case FUNCTION_POW:
        if (b >= 0) return power((uint64_t)a, b);
        break;
    case FUNCTION_DIV:
    case FUNCTION_FLOOR_DIV:
    case FUNCTION_FLOOR_MOD:
        if (b) return divide(function, a, b);
        break;
    default: return whole(a);
    }
    *status = PREFIX_NET_BAD_INPUT;
    return whole(0);
}

static Number apply(Function function, Number a, Number b, const Tensor *y, int *status) {
    switch (function) {
    case FUNCTION_MAXIMUM: return is_less(a, b) ? b : a;
    case FUNCTION_MINIMUM: return is_less(b, a) ? b : a;
    case FUNCTION_EQUAL: return whole(is_equal(a, b));
    case FUNCTION_NOT_EQUAL: return whole(!is_equal(a, b));
    case FUNCTION_LESS: return whole(is_less(a, b));
    case FUNCTION_LESS_EQUAL: return whole(is_less(a, b) || is_equal(a, b));
    case FUNCTION_GREATER: return whole(is_less(b, a));
    case FUNCTION_GREATER_EQUAL: return whole(is_less(b, a) || is_equal(a, b));
    default:
        if (!a.is_real) return on_wholes(function, a.whole, b.whole, status);
        return real(on_reals(function, a.real, b.real, y->buffer->type == PREFIX_TYPE_FLOAT32));
    }
}

static Number activated(int32_t activation, Number x) {
    if (activation == ANEURALNETWORKS_FUSED_NONE) return x;
    const int low = activation == ANEURALNETWORKS_FUSED_RELU1 ? -1 : 0, high = low ? 1 : 6;
    if (x.real < low) return whole(low);
    return activation != ANEURALNETWORKS_FUSED_RELU && x.real > high ? whole(high) : x;
}

/* The same real number in the output's quantization, or in none. */
static Number converted(Number x, const Tensor *from, const Tensor *to) {
    const Buffer *a = from->buffer, *b = to->buffer;
    const double meant = a->scale > 0 ? (x.real - a->zero_point) * a->scale : x.real;
    if (!(b->scale > 0)) return real(meant);
    const bool is_unsigned = b->type == PREFIX_TYPE_UINT8 || b->type == PREFIX_TYPE_UINT16;
    const double count = ldexp(1, 8 * (int)element_bytes(to)), low = is_unsigned ? 0 : -count / 2;
    return real(fmin(fmax(round(meant / b->scale) + b->zero_point, low), low + count - 1));
}

static int64_t place(const View *view, const int64_t index[], uint32_t rank) {
    int64_t at = view->start;
    for (uint32_t axis = 0; axis < rank; axis++) at += index[axis] * view->strides[axis];
    return at;
}

static Number mapped(const HostCall *call, const Tensor x[], const int64_t at[], const Tensor *y,
                     int *status) {
    const Number a = load(&x[0], at[0]);
    switch (call->function) {
    case FUNCTION_QUANTIZE:
    case FUNCTION_DEQUANTIZE: return converted(a, &x[0], y);
    case FUNCTION_SELECT: return a.whole ? load(&x[1], at[1]) : load(&x[2], at[2]);
    default:
        return activated(call->activation,
                         apply(call->function, a, x[1].buffer ? load(&x[1], at[1]) : a, y, status));
    }
}

/* COPY moves each element of a walk over `dims`; MAP computes it from up to three inputs. */
static int walk(const HostCall *call, const Tensor x[], const Tensor *y) {
    int status = PREFIX_NET_OK;
    int64_t index[MAX_HOST_RANK] = {0}, count = 1;
    for (uint32_t axis = 0; axis < call->rank; axis++) count *= call->dims[axis];
    for (; count && !status; count--) {
        int64_t at[3];
        for (int i = 0; i < 3; i++) at[i] = place(&call->inputs[i], index, call->rank);
        const int64_t to = place(&call->output, index, call->rank);
        if (call->kernel == KERNEL_COPY) {
            memcpy(element(y, to), element(&x[0], at[0]), element_bytes(y));
        } else {
            store(y, to, mapped(call, x, at, y, &status));
        }
        for (uint32_t axis = call->rank; axis-- && ++index[axis] == call->dims[axis];) {
            index[axis] = 0;
        }
    }
    return status;
}

/* Running sums along the middle of [outer, length, inner]. IDENTITY leaves out the last term. */
static int scan(const HostCall *call, const Tensor *x, const Tensor *y) {
    int status = PREFIX_NET_OK;
    for (int64_t line = 0; line < call->dims[0] * call->dims[2]; line++) {
        int64_t index[3] = {line / call->dims[2], 0, line % call->dims[2]};
        for (Number sum = whole(0); index[1] < call->dims[1]; index[1]++) {
            const Number term = load(x, place(&call->inputs[0], index, 3));
            const Number next = apply(FUNCTION_ADD, term, sum, y, &status);
            store(y, place(&call->output, index, 3), call->function == FUNCTION_ADD ? next : sum);
            sum = next;
        }
    }
    return status;
}

/* Folds the middle of [outer, length, inner]. A comparison gives the index of the first winner. */
static int reduce(const HostCall *call, const Tensor *x, const Tensor *y) {
    int status = PREFIX_NET_OK;
    const int64_t length = call->dims[1], inner = call->dims[2];
    const bool compares = call->function == FUNCTION_GREATER || call->function == FUNCTION_LESS;
    for (int64_t line = 0; line < call->dims[0] * inner; line++) {
        const int64_t first = line / inner * length * inner + line % inner;
        Number total = load(x, first);
        int64_t winner = 0;
        for (int64_t i = 1; i < length; i++) {
            const Number item = load(x, first + i * inner);
            const Number result = apply(call->function, item, total, y, &status);
            if (!compares) {
                total = result;
            } else if (result.whole) {
                total = item;
                winner = i;
            }
        }
        store(y, line, compares ? whole(winner) : total);
    }
    return status;
}

/* dims is [batches, outer, picks, inner, sizes...]. The table is [batches, outer, sizes..., inner],
 * and the coordinates are [batches, picks, one for each size]. GATHER copies the table's rows that
 * they pick. SCATTER goes the other way: it adds rows into a table of zeros. */
static int pick(const HostCall *call, const Tensor *x, const Tensor *coordinates, const Tensor *y) {
    int status = PREFIX_NET_OK;
    const int64_t outer = call->dims[1], picks = call->dims[2], inner = call->dims[3];
    const int64_t depth = call->rank - 4, *sizes = &call->dims[4];
    if (!y->buffer->bytes) return status;
    if (call->kernel == KERNEL_SCATTER) memset(y->data, 0, y->buffer->bytes);
    for (int64_t at = 0; at < call->dims[0] * outer * picks; at++) {
        const int64_t first = (at / picks / outer * picks + at % picks) * depth;
        int64_t row = at / picks;
        for (int64_t axis = 0; axis < depth; axis++) {
            const int64_t index = load(coordinates, first + axis).whole;
            if (index < 0 || index >= sizes[axis]) return PREFIX_NET_BAD_INPUT;
            row = row * sizes[axis] + index;
        }
        if (call->kernel == KERNEL_GATHER) {
            memcpy(element(y, at * inner), element(x, row * inner),
                   (size_t)inner * element_bytes(y));
            continue;
        }
        for (int64_t i = 0, to = row * inner; i < inner; i++, to++) {
            store(y, to, apply(FUNCTION_ADD, load(y, to), load(x, at * inner + i), y, &status));
        }
    }
    return status;
}

/* dims is [rows, length, k]. Of equal elements the first comes first; NNAPI does not promise it. */
static int top_k(const HostCall *call, const Tensor *x, const Tensor *values,
                 const Tensor *indices) {
    const int64_t length = call->dims[1], k = call->dims[2];
    for (int64_t at = 0; at < call->dims[0] * length; at++) {
        const int64_t first = at / length * k, index = at % length;
        const Number item = load(x, at);
        int64_t rank = index < k ? index : k;
        for (; rank && is_less(load(values, first + rank - 1), item); rank--) {
            if (rank == k) continue;
            store(values, first + rank, load(values, first + rank - 1));
            store(indices, first + rank, load(indices, first + rank - 1));
        }
        if (rank == k) continue;
        store(values, first + rank, item);
        store(indices, first + rank, whole(index));
    }
    return PREFIX_NET_OK;
}

int prefix_net_run_on_host(const Step *step, const Tensor *tensors) {
    Tensor x[3] = {{NULL, NULL}};
    for (uint32_t i = 0; i < step->reads.count && i < 3; i++) x[i] = tensors[step->reads.items[i]];
    const Tensor *y = &tensors[step->writes.items[0]];
    switch (step->call->kernel) {
    case KERNEL_REDUCE: return reduce(step->call, &x[0], y);
    case KERNEL_SCAN: return scan(step->call, &x[0], y);
    case KERNEL_GATHER:
    case KERNEL_SCATTER: return pick(step->call, &x[0], &x[1], y);
    case KERNEL_TOP_K: return top_k(step->call, &x[0], y, &tensors[step->writes.items[1]]);
    default: return walk(step->call, x, y);
    }
}
