/* zlib's CRC-32 by carry-less multiplication, on the processors that have it. */
#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>

static uint32_t crc_of_byte[256];
static uint64_t crc_fold_by[2];

/* Bits are reflected: the highest stands for x^0. */
static uint32_t crc_times_x(uint32_t remainder, int times) {
    while (times--) remainder = remainder >> 1 ^ (remainder & 1 ? 0xEDB88320u : 0);
    return remainder;
}

/* Returns whether crc_folded may be used. */
static int crc_prepare(void) {
    for (uint32_t byte = 0; byte < 256; byte++) crc_of_byte[byte] = crc_times_x(byte, 8);
    crc_fold_by[0] = (uint64_t)crc_times_x(0x80000000u, 128 + 32) << 1;
    crc_fold_by[1] = (uint64_t)crc_times_x(0x80000000u, 128 - 32) << 1;
    return __builtin_cpu_supports("pclmul");
}

static uint32_t crc_bytewise(uint32_t crc, const unsigned char *data, size_t size) {
    while (size--) crc = crc >> 8 ^ crc_of_byte[(crc ^ *data++) & 0xFF];
    return crc;
}

/* Each step replaces 16 bytes by what leaves the same remainder 16 bytes further on. */
__attribute__((target("pclmul"))) static uint32_t crc_folded(const unsigned char *data, size_t size) {
    uint32_t crc = 0xFFFFFFFFu;
    if (size >= 32) {
        const __m128i by = _mm_loadu_si128((const __m128i *)crc_fold_by);
        __m128i sum = _mm_xor_si128(_mm_loadu_si128((const __m128i *)data), _mm_cvtsi32_si128(-1));
        for (data += 16, size -= 16; size >= 16; data += 16, size -= 16) {
            sum = _mm_xor_si128(_mm_clmulepi64_si128(sum, by, 0x00), _mm_clmulepi64_si128(sum, by, 0x11));
            sum = _mm_xor_si128(sum, _mm_loadu_si128((const __m128i *)data));
        }
        crc = crc_bytewise(0, (const unsigned char *)&sum, 16);
    }
    return ~crc_bytewise(crc, data, size);
}

#else
static int crc_prepare(void) { return 0; }
static uint32_t crc_folded(const unsigned char *data, size_t size) { return 0; }
#endif
