/* The CUDA kernels. generated/kernels.ptx is made from this file by `cargo xtask conformance gpu`, which says how to
 * renew it. The stand-in driver of the tests compiles the same file for the host. src/kernels.rs has the same structs. */
#ifndef KERNEL
#define KERNEL extern "C" __attribute__((global))
#define HELPER static inline __attribute__((device))
#define THREAD ((u64)__nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x())
#define THREADS ((u64)__nvvm_read_ptx_sreg_nctaid_x() * __nvvm_read_ptx_sreg_ntid_x())
#endif

typedef unsigned long long u64;
typedef long long i64;

enum { LEVELS = 4 };

/* Typed memory is nested loops, innermost first, over an item of `item` bytes. An item is `run_count` runs. */
struct Run { u64 start; i64 offset; };
struct Pack {
    char *typed, *flat;
    const Run *runs;
    /* Bytes `first` to `first + len` of the packed stream are moved, `width` at a time. */
    u64 first, len, width, unpacks, item, run_count, counts[LEVELS];
    i64 strides[LEVELS];
};

template <class T> HELPER void move(char *typed, char *flat, bool unpacks) {
    if (unpacks) *(T *)typed = *(T *)flat;
    else *(T *)flat = *(T *)typed;
}

KERNEL void tutti_pack(Pack p) {
    for (u64 at = THREAD * p.width; at < p.len; at += THREADS * p.width) {
        u64 index = (p.first + at) / p.item, within = p.first + at - index * p.item, low = 0, high = p.run_count;
        while (high - low > 1) {
            u64 middle = (low + high) / 2;
            if (p.runs[middle].start <= within) low = middle;
            else high = middle;
        }
        i64 offset = low ? p.runs[low].offset + (within - p.runs[low].start) : within;
#pragma unroll
        for (int level = 0; level < LEVELS; level++) {
            u64 outer = index < p.counts[level] ? 0 : index / p.counts[level];
            offset += (index - outer * p.counts[level]) * p.strides[level], index = outer;
        }
        if (p.width == 8) move<u64>(p.typed + offset, p.flat + at, p.unpacks);
        else if (p.width == 4) move<unsigned>(p.typed + offset, p.flat + at, p.unpacks);
        else move<char>(p.typed + offset, p.flat + at, p.unpacks);
    }
}

/* In the order of `Builtin`. */
enum { MAX, MIN, SUM, PROD, LAND, BAND, LOR, BOR, LXOR, BXOR };
enum { I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, C32, C64 };

struct Reduce { const void *a, *b; void *out; u64 count, operation, type; };

/* Integers are added and multiplied as `Wide`, which is unsigned, so that they wrap. */
template <class T, class Wide> HELPER T arithmetic(u64 operation, T a, T b) {
    switch (operation) {
    case MAX: return a > b ? a : b;
    case MIN: return a < b ? a : b;
    case SUM: return (Wide)a + (Wide)b;
    default: return (Wide)a * (Wide)b;
    }
}

template <class T> HELPER void integer(const Reduce &r, u64 i) {
    T a = ((const T *)r.a)[i], b = ((const T *)r.b)[i], *out = (T *)r.out + i;
    switch (r.operation) {
    case LAND: *out = a && b; break;
    case BAND: *out = a & b; break;
    case LOR: *out = a || b; break;
    case BOR: *out = a | b; break;
    case LXOR: *out = !a != !b; break;
    case BXOR: *out = a ^ b; break;
    default: *out = arithmetic<T, u64>(r.operation, a, b);
    }
}

template <class T> HELPER void real(const Reduce &r, u64 i) {
    ((T *)r.out)[i] = arithmetic<T, T>(r.operation, ((const T *)r.a)[i], ((const T *)r.b)[i]);
}

template <class T> HELPER void complex(const Reduce &r, u64 i) {
    const T *a = (const T *)r.a + 2 * i, *b = (const T *)r.b + 2 * i;
    T re = r.operation == SUM ? a[0] + b[0] : a[0] * b[0] - a[1] * b[1];
    T im = r.operation == SUM ? a[1] + b[1] : a[0] * b[1] + a[1] * b[0];
    ((T *)r.out)[2 * i] = re, ((T *)r.out)[2 * i + 1] = im;
}

KERNEL void tutti_reduce(Reduce r) {
    for (u64 i = THREAD; i < r.count; i += THREADS) switch (r.type) {
    case I8: integer<signed char>(r, i); break;
    case I16: integer<short>(r, i); break;
    case I32: integer<int>(r, i); break;
    case I64: integer<i64>(r, i); break;
    case U8: integer<unsigned char>(r, i); break;
    case U16: integer<unsigned short>(r, i); break;
    case U32: integer<unsigned>(r, i); break;
    case U64: integer<u64>(r, i); break;
    case F32: real<float>(r, i); break;
    case F64: real<double>(r, i); break;
    case C32: complex<float>(r, i); break;
    case C64: complex<double>(r, i); break;
    }
}
