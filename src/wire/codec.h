/* Frames and their fields, for the guest and keeper protocols and for stored records. Uses libc alone.
 *
 * A frame is a 32-bit body length, a type byte and the body. Integers are big-endian. One function
 * describes each message, and serves both directions: on a writing Codec it appends the struct's fields,
 * on a reading one it fills them in. The first failure sticks, so only `failed` needs a look at the end.
 * What is read points into the frame and lives as long as it does.
 *
 * A message may gain fields at its end without a new protocol version: readers ignore what follows the
 * fields they know, and ask codec_has_more() before a field that an older writer lacks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FRAME_HEADER_BYTES 5
#define FRAME_MAX_BYTES (1024 * 1024UL)

typedef struct {
    const uint8_t *data;
    uint32_t size;
} Slice;

/* Strings laid end to end, each with its NUL. */
typedef struct {
    const char *data;
    uint32_t size;
} StringList;

typedef struct {
    uint8_t type;
    Slice body;
} Frame;

typedef struct {
    bool writing;
    bool failed;
    const uint8_t *in; /* reading: what is left */
    size_t left;
    uint8_t *out; /* writing: a malloc'd buffer */
    size_t used, capacity;
} Codec;

/* Describes one message; `message` points at its struct. Writing does not change the struct. */
typedef void CodecFunc(Codec *codec, void *message);

Codec codec_reader(const void *data, size_t size);
Codec codec_writer(void);
/* Frees a writer's buffer. */
void codec_clear(Codec *codec);

void codec_bool(Codec *codec, bool *value);
void codec_u8(Codec *codec, uint8_t *value);
void codec_u16(Codec *codec, uint16_t *value);
void codec_u32(Codec *codec, uint32_t *value);
void codec_u64(Codec *codec, uint64_t *value);
void codec_i64(Codec *codec, int64_t *value);
/* Exactly `size` bytes, copied. */
void codec_raw(Codec *codec, void *value, size_t size);
void codec_slice(Codec *codec, Slice *value);
/* NULL is written as "". What is read is never NULL, and has no NUL inside it. */
void codec_string(Codec *codec, const char **value);
void codec_string_list(Codec *codec, StringList *value);
/* Fails the codec unless a value that was just read or written is acceptable. */
void codec_require(Codec *codec, bool acceptable);
/* Always true when writing. */
bool codec_has_more(const Codec *codec);

/* `for (const char *s = string_list_next(list, NULL); s; s = string_list_next(list, s))` */
const char *string_list_next(StringList list, const char *previous);

void frame_header_encode(uint8_t header[FRAME_HEADER_BYTES], uint8_t type, uint32_t body_bytes);
/* False if the length is over FRAME_MAX_BYTES. */
bool frame_header_decode(const uint8_t header[FRAME_HEADER_BYTES], uint8_t *type, uint32_t *body_bytes);
/* Appends a whole frame to a writer; `func` is NULL for an empty body. False if it is too large. */
bool frame_encode(Codec *writer, uint8_t type, CodecFunc *func, const void *message);
/* False if the body is truncated or holds an unacceptable value. */
bool frame_decode(const Frame *frame, CodecFunc *func, void *message);
