#include "wire/codec.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

Codec codec_reader(const void *data, size_t size)
{
    return (Codec){ .in = data, .left = size };
}

Codec codec_writer(void)
{
    return (Codec){ .writing = true };
}

void codec_clear(Codec *codec)
{
    free(codec->out);
    *codec = (Codec){ .writing = codec->writing };
}

void codec_require(Codec *codec, bool acceptable)
{
    if (!acceptable)
        codec->failed = true;
}

bool codec_has_more(const Codec *codec)
{
    return codec->writing || codec->left > 0;
}

static void append(Codec *codec, const void *data, size_t size)
{
    codec_require(codec, data || size == 0);
    if (codec->failed || !data || size == 0)
        return;
    if (size > codec->capacity - codec->used) {
        size_t capacity = 2 * codec->capacity + size + 256;
        uint8_t *grown = realloc(codec->out, capacity);
        if (!grown) {
            codec->failed = true;
            return;
        }
        codec->out = grown;
        codec->capacity = capacity;
    }
    memcpy(codec->out + codec->used, data, size);
    codec->used += size;
}

/* The next `size` bytes, or NULL if there are not that many. */
static const uint8_t *take(Codec *codec, size_t size)
{
    codec_require(codec, size <= codec->left);
    if (codec->failed || size == 0)
        return NULL;
    const uint8_t *data = codec->in;
    codec->in += size;
    codec->left -= size;
    return data;
}

void codec_raw(Codec *codec, void *value, size_t size)
{
    if (codec->writing) {
        append(codec, value, size);
        return;
    }
    const uint8_t *data = take(codec, size);
    if (data)
        memcpy(value, data, size);
    else
        memset(value, 0, size);
}

/* Moves the low `size` bytes of an integer, and returns what was read. */
static uint64_t integer(Codec *codec, uint64_t value, size_t size)
{
    uint64_t big = htobe64(value);
    codec_raw(codec, (uint8_t *)&big + sizeof big - size, size);
    return be64toh(big);
}

#define DEFINE_INTEGER(name, type)                                                                           \
    void name(Codec *codec, __typeof__(type) *value)                                                         \
    {                                                                                                        \
        if (codec->writing)                                                                                  \
            integer(codec, (uint64_t)*value, sizeof *value);                                                 \
        else                                                                                                 \
            *value = (type)integer(codec, 0, sizeof *value);                                                 \
    }

DEFINE_INTEGER(codec_bool, bool)
DEFINE_INTEGER(codec_u8, uint8_t)
DEFINE_INTEGER(codec_u16, uint16_t)
DEFINE_INTEGER(codec_u32, uint32_t)
DEFINE_INTEGER(codec_u64, uint64_t)
DEFINE_INTEGER(codec_i64, int64_t)

void codec_slice(Codec *codec, Slice *value)
{
    codec_u32(codec, &value->size);
    if (codec->writing) {
        append(codec, value->data, value->size);
        return;
    }
    value->data = take(codec, value->size);
    if (!value->data)
        *value = (Slice){ (const uint8_t *)"", 0 };
}

void codec_string(Codec *codec, const char **value)
{
    const char *text = codec->writing && *value ? *value : "";
    Slice slice = { (const uint8_t *)text, (uint32_t)strlen(text) + 1 };
    codec_slice(codec, &slice);
    if (codec->writing)
        return;
    codec_require(codec, slice.size > 0 && memchr(slice.data, 0, slice.size) == slice.data + slice.size - 1);
    *value = codec->failed ? "" : (const char *)slice.data;
}

void codec_string_list(Codec *codec, StringList *value)
{
    Slice slice = { 0 };
    if (codec->writing)
        slice = (Slice){ (const uint8_t *)value->data, value->size };
    codec_slice(codec, &slice);
    codec_require(codec, slice.size == 0 || (slice.data && slice.data[slice.size - 1] == 0));
    if (!codec->writing)
        *value = (StringList){ (const char *)slice.data, codec->failed ? 0 : slice.size };
}

const char *string_list_next(StringList list, const char *previous)
{
    size_t offset = previous ? (size_t)(previous - list.data) + strlen(previous) + 1 : 0;
    return offset < list.size ? list.data + offset : NULL;
}

void frame_header_encode(uint8_t header[FRAME_HEADER_BYTES], uint8_t type, uint32_t body_bytes)
{
    uint32_t big = htobe32(body_bytes);
    memcpy(header, &big, sizeof big);
    header[4] = type;
}

bool frame_header_decode(const uint8_t header[FRAME_HEADER_BYTES], uint8_t *type, uint32_t *body_bytes)
{
    Codec codec = codec_reader(header, FRAME_HEADER_BYTES);
    codec_u32(&codec, body_bytes);
    codec_u8(&codec, type);
    return *body_bytes <= FRAME_MAX_BYTES;
}

bool frame_encode(Codec *writer, uint8_t type, CodecFunc *func, const void *message)
{
    size_t start = writer->used;
    append(writer, (uint8_t[FRAME_HEADER_BYTES]){ 0 }, FRAME_HEADER_BYTES);
    if (func)
        func(writer, (void *)message);
    size_t body_bytes = writer->used - start - FRAME_HEADER_BYTES;
    codec_require(writer, body_bytes <= FRAME_MAX_BYTES);
    if (!writer->failed)
        frame_header_encode(writer->out + start, type, (uint32_t)body_bytes);
    return !writer->failed;
}

bool frame_decode(const Frame *frame, CodecFunc *func, void *message)
{
    Codec codec = codec_reader(frame->body.data, frame->body.size);
    func(&codec, message);
    return !codec.failed;
}
