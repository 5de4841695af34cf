#include "oci/decompress.h"

#include "oci/bounds.h"

#include <bzlib.h>
#include <lzma.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#define GZIP_WINDOW_BITS (16 + MAX_WBITS)
#define WINDOW_MAX_MIB (1 << (OCI_WINDOW_LOG_MAX - 20))
#define XZ_MEMORY_MAX_BYTES ((WINDOW_MAX_MIB + 1) * MIB)

typedef enum {
    FORMAT_UNREAD,
    FORMAT_PLAIN,
    FORMAT_GZIP,
    FORMAT_ZSTD,
    FORMAT_XZ,
    FORMAT_BZIP2,
} Format;

struct Decompressor {
    ByteSource source;
    Format format;
    z_stream gzip;
    ZSTD_DCtx *zstd;
    lzma_stream xz;
    bz_stream bzip2;
    bool inside_frame, source_ended;
    size_t start, end;
    uint8_t input[128 * KIB];
};

static Format format_of(const uint8_t *start, size_t size)
{
    if (size < DECOMPRESS_MAGIC_BYTES)
        return FORMAT_PLAIN;
    if (memcmp(start, "\x1f\x8b\x08", 3) == 0)
        return FORMAT_GZIP;
    bool is_skippable_frame = start[0] >> 4 == 5 && memcmp(start + 1, "\x2a\x4d\x18", 3) == 0;
    if (memcmp(start, "\x28\xb5\x2f\xfd", 4) == 0 || is_skippable_frame)
        return FORMAT_ZSTD;
    if (memcmp(start, "BZh", 3) == 0 && memcmp(start + 4, "1A", 2) == 0)
        return FORMAT_BZIP2;
    return memcmp(start, "\3757zXZ", 6) == 0 ? FORMAT_XZ : FORMAT_PLAIN;
}

bool decompress_recognizes(const uint8_t *start, size_t size)
{
    return format_of(start, size) != FORMAT_PLAIN;
}

Decompressor *decompressor_new(ByteSource compressed)
{
    Decompressor *self = g_new0(Decompressor, 1);
    self->source = compressed;
    return self;
}

void decompressor_free(Decompressor *self)
{
    if (self->format == FORMAT_GZIP)
        inflateEnd(&self->gzip);
    ZSTD_freeDCtx(self->zstd);
    lzma_end(&self->xz);
    BZ2_bzDecompressEnd(&self->bzip2);
    g_free(self);
}

static bool read_more(Decompressor *self, const Ctx *ctx, GError **error)
{
    if (self->start == self->end)
        self->start = self->end = 0;
    ssize_t got = self->source.read(self->source.data, ctx, self->input + self->end,
                                    sizeof self->input - self->end, error);
    self->source_ended = got == 0;
    self->end += (size_t)MAX(got, 0);
    return got >= 0;
}

static bool begin(Decompressor *self, const Ctx *ctx, GError **error)
{
    while (self->end < DECOMPRESS_MAGIC_BYTES && !self->source_ended)
        if (!read_more(self, ctx, error))
            return false;
    Format format = format_of(self->input, self->end);
    if (format == FORMAT_GZIP && inflateInit2(&self->gzip, GZIP_WINDOW_BITS) != Z_OK)
        return fail(error, BERTH_ERROR_INTERNAL, "cannot set up zlib");
    if (format == FORMAT_ZSTD) {
        self->zstd = ZSTD_createDCtx();
        if (!self->zstd ||
            ZSTD_isError(ZSTD_DCtx_setParameter(self->zstd, ZSTD_d_windowLogMax, OCI_WINDOW_LOG_MAX)))
            return fail(error, BERTH_ERROR_INTERNAL, "cannot set up zstd");
    }
    self->format = format;
    return true;
}

/* Each step turns some input into some output, and gives the size of that, or -1. */
static ssize_t step_plain(Decompressor *self, void *buffer, size_t capacity)
{
    size_t size = MIN(capacity, self->end - self->start);
    memcpy(buffer, self->input + self->start, size);
    self->start += size;
    return (ssize_t)size;
}

static ssize_t step_gzip(Decompressor *self, void *buffer, size_t capacity, GError **error)
{
    z_stream *gzip = &self->gzip;
    if (!self->inside_frame)
        inflateReset(gzip);
    gzip->next_in = self->input + self->start;
    gzip->avail_in = (uInt)(self->end - self->start);
    gzip->next_out = buffer;
    gzip->avail_out = (uInt)MIN(capacity, GIB);
    int outcome = inflate(gzip, Z_NO_FLUSH);
    if (outcome != Z_OK && outcome != Z_STREAM_END && outcome != Z_BUF_ERROR) {
        fail(error, BERTH_ERROR_INVALID, "its gzip data is damaged: %s", gzip->msg ?: zError(outcome));
        return -1;
    }
    self->start = self->end - gzip->avail_in;
    self->inside_frame = outcome != Z_STREAM_END;
    return gzip->next_out - (uint8_t *)buffer;
}

static ssize_t step_zstd(Decompressor *self, void *buffer, size_t capacity, GError **error)
{
    ZSTD_inBuffer in = { self->input, self->end, self->start };
    ZSTD_outBuffer out = { buffer, capacity };
    size_t outcome = ZSTD_decompressStream(self->zstd, &out, &in);
    if (ZSTD_getErrorCode(outcome) == ZSTD_error_frameParameter_windowTooLarge)
        fail(error, BERTH_ERROR_TOO_LARGE,
             "its zstd window is over %d MiB; compress it with at most --long=%d", WINDOW_MAX_MIB,
             OCI_WINDOW_LOG_MAX);
    else if (ZSTD_isError(outcome))
        fail(error, BERTH_ERROR_INVALID, "its zstd data is damaged: %s", ZSTD_getErrorName(outcome));
    self->start = in.pos;
    self->inside_frame = outcome != 0;
    return ZSTD_isError(outcome) ? -1 : (ssize_t)out.pos;
}

static ssize_t step_xz(Decompressor *self, void *buffer, size_t capacity, GError **error)
{
    lzma_stream *xz = &self->xz;
    lzma_ret outcome = self->inside_frame ? LZMA_OK : lzma_stream_decoder(xz, XZ_MEMORY_MAX_BYTES, 0);
    xz->next_in = self->input + self->start;
    xz->avail_in = self->end - self->start;
    xz->next_out = buffer;
    xz->avail_out = capacity;
    if (outcome == LZMA_OK)
        outcome = lzma_code(xz, LZMA_RUN);
    self->start = self->end - xz->avail_in;
    self->inside_frame = outcome != LZMA_STREAM_END;
    if (outcome == LZMA_OK || outcome == LZMA_STREAM_END || outcome == LZMA_BUF_ERROR)
        return xz->next_out - (uint8_t *)buffer;
    if (outcome == LZMA_MEMLIMIT_ERROR)
        fail(error, BERTH_ERROR_TOO_LARGE,
             "its xz dictionary is over %d MiB; compress it with one of -0 to -9", WINDOW_MAX_MIB);
    else
        fail(error, BERTH_ERROR_INVALID, "its xz data is damaged");
    return -1;
}

static ssize_t step_bzip2(Decompressor *self, void *buffer, size_t capacity, GError **error)
{
    bz_stream *bzip2 = &self->bzip2;
    int outcome = self->inside_frame ? BZ_OK : BZ2_bzDecompressInit(bzip2, 0, 0);
    bzip2->next_in = (char *)self->input + self->start;
    bzip2->avail_in = (unsigned)(self->end - self->start);
    bzip2->next_out = buffer;
    bzip2->avail_out = (unsigned)MIN(capacity, GIB);
    if (outcome == BZ_OK)
        outcome = BZ2_bzDecompress(bzip2);
    if (outcome != BZ_OK && outcome != BZ_STREAM_END) {
        fail(error, BERTH_ERROR_INVALID, "its bzip2 data is damaged");
        return -1;
    }
    self->start = self->end - bzip2->avail_in;
    self->inside_frame = outcome != BZ_STREAM_END;
    if (!self->inside_frame)
        BZ2_bzDecompressEnd(bzip2);
    return bzip2->next_out - (char *)buffer;
}

static ssize_t step(Decompressor *self, void *buffer, size_t capacity, GError **error)
{
    if (self->format == FORMAT_PLAIN)
        return step_plain(self, buffer, capacity);
    /* bsdtar pads what it has compressed with zeros. */
    while (!self->inside_frame && self->input[self->start] == 0)
        if (++self->start == self->end)
            return 0;
    switch (self->format) {
    case FORMAT_GZIP:
        return step_gzip(self, buffer, capacity, error);
    case FORMAT_ZSTD:
        return step_zstd(self, buffer, capacity, error);
    case FORMAT_XZ:
        return step_xz(self, buffer, capacity, error);
    default:
        return step_bzip2(self, buffer, capacity, error);
    }
}

static ssize_t read_expanded(void *data, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    Decompressor *self = data;
    if (self->format == FORMAT_UNREAD && !begin(self, ctx, error))
        return -1;
    for (;;) {
        if (self->start == self->end && !self->source_ended && !read_more(self, ctx, error))
            return -1;
        bool is_drained = self->start == self->end;
        if (is_drained && !self->inside_frame)
            return 0;
        ssize_t made = step(self, buffer, capacity, error);
        if (made != 0)
            return made;
        if (is_drained && self->inside_frame) {
            fail(error, BERTH_ERROR_INVALID, "its compressed data is cut short");
            return -1;
        }
    }
}

ByteSource decompressor_output(Decompressor *self)
{
    return (ByteSource){ read_expanded, self };
}
