/* zlib's CRC-32 by carry-less multiplication, on the processors that have it. */
#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>

static uint32_t crc_of_byte[256];
static uint64_t crc_past[2][2]; /* the factors that move 16 bytes on by 16, and by 64 */

/* Bits are reflected: the highest stands for x^0. */
static uint32_t crc_times_x(uint32_t remainder, int times) {
    while (times--) remainder = remainder >> 1 ^ (remainder & 1 ? 0xEDB88320u : 0);
    return remainder;
}

/* Returns whether crc_folded may be used. */
static int crc_prepare(void) {
    for (uint32_t byte = 0; byte < 256; byte++) crc_of_byte[byte] = crc_times_x(byte, 8);
    for (int far = 0; far < 2; far++) {
        crc_past[far][0] = (uint64_t)crc_times_x(0x80000000u, (far ? 512 : 128) + 32) << 1;
        crc_past[far][1] = (uint64_t)crc_times_x(0x80000000u, (far ? 512 : 128) - 32) << 1;
    }
    return __builtin_cpu_supports("pclmul");
}

static uint32_t crc_bytewise(uint32_t crc, const unsigned char *data, size_t size) {
    while (size--) crc = crc >> 8 ^ crc_of_byte[(crc ^ *data++) & 0xFF];
    return crc;
}

#define CRC_LOAD(at) _mm_loadu_si128((const __m128i *)(at))
#define CRC_TARGET __attribute__((target("pclmul")))

/* Replaces `sum` by what leaves the same remainder further on, and adds the bytes there. */
CRC_TARGET static inline __m128i crc_fold(__m128i sum, int far, __m128i there) {
    const __m128i by = CRC_LOAD(crc_past[far]);
    return _mm_clmulepi64_si128(sum, by, 0x00) ^ _mm_clmulepi64_si128(sum, by, 0x11) ^ there;
}

CRC_TARGET static uint32_t crc_folded(const unsigned char *data, size_t size) {
    if (size < 64) return ~crc_bytewise(0xFFFFFFFFu, data, size);
    /* Four sums, as a multiplication need not wait for those of the other three. */
    __m128i a = CRC_LOAD(data) ^ _mm_cvtsi32_si128(-1), b = CRC_LOAD(data + 16);
    __m128i c = CRC_LOAD(data + 32), d = CRC_LOAD(data + 48);
    for (data += 64, size -= 64; size >= 64; data += 64, size -= 64) {
        a = crc_fold(a, 1, CRC_LOAD(data));
        b = crc_fold(b, 1, CRC_LOAD(data + 16));
        c = crc_fold(c, 1, CRC_LOAD(data + 32));
        d = crc_fold(d, 1, CRC_LOAD(data + 48));
    }
    __m128i sum = crc_fold(crc_fold(crc_fold(a, 0, b), 0, c), 0, d);
    for (; size >= 16; data += 16, size -= 16) sum = crc_fold(sum, 0, CRC_LOAD(data));
    return ~crc_bytewise(crc_bytewise(0, (const unsigned char *)&sum, 16), data, size);
}

#else
static int crc_prepare(void) { return 0; }
static uint32_t crc_folded(const unsigned char *data, size_t size) { return 0; }
#endif
