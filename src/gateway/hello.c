#include "gateway/hello.h"

#include "wire/codec.h"

#include <string.h>

#define RECORD_HANDSHAKE 22
#define RECORD_HEADER_BYTES 5
#define RECORD_MAX_BYTES 16384
#define MESSAGE_CLIENT_HELLO 1
#define MESSAGE_HEADER_BYTES 4
#define VERSION_AND_RANDOM_BYTES 34
#define EXTENSION_SERVER_NAME 0
#define NAME_TYPE_HOST 0

/* A reader of the bytes that follow a length of `width` bytes. */
static Codec read_vector(Codec *in, size_t width)
{
    size_t size = 0;
    for (size_t i = 0; i < width; i++) {
        uint8_t byte = 0;
        codec_u8(in, &byte);
        size = size << 8 | byte;
    }
    codec_require(in, size <= in->left);
    if (in->failed)
        return (Codec){ .failed = true };
    Codec vector = codec_reader(in->in, size);
    in->in += size;
    in->left -= size;
    return vector;
}

static bool read_server_name(Codec *extension, HostName *name)
{
    Codec list = read_vector(extension, 2);
    uint8_t type = 0;
    codec_u8(&list, &type);
    Codec host = read_vector(&list, 2);
    return !host.failed && type == NAME_TYPE_HOST && list.left == 0 && extension->left == 0 &&
           host_name_parse((const char *)host.in, host.left, name, NULL);
}

static HelloResult read_body(Codec *body, HostName *name)
{
    uint8_t skipped[VERSION_AND_RANDOM_BYTES];
    codec_raw(body, skipped, sizeof skipped);
    read_vector(body, 1); /* the session */
    read_vector(body, 2); /* cipher suites */
    read_vector(body, 1); /* compression methods */
    if (!body->failed && body->left == 0)
        return HELLO_NAMELESS;

    Codec extensions = read_vector(body, 2);
    bool named = false;
    while (!extensions.failed && extensions.left > 0) {
        uint16_t type = 0;
        codec_u16(&extensions, &type);
        Codec extension = read_vector(&extensions, 2);
        if (type != EXTENSION_SERVER_NAME)
            continue;
        codec_require(&extensions, !named && read_server_name(&extension, name));
        named = true;
    }
    return extensions.failed || body->left > 0 ? HELLO_MALFORMED : named ? HELLO_NAMED : HELLO_NAMELESS;
}

/* `message` is what the records so far have carried. Nothing may follow the hello in its last record. */
static HelloResult read_message(const GByteArray *message, HostName *name)
{
    Codec in = codec_reader(message->data, message->len);
    uint8_t type = 0;
    codec_u8(&in, &type);
    if (type != MESSAGE_CLIENT_HELLO)
        return HELLO_MALFORMED;
    Codec body = read_vector(&in, MESSAGE_HEADER_BYTES - 1);
    return in.failed ? HELLO_INCOMPLETE : in.left > 0 ? HELLO_MALFORMED : read_body(&body, name);
}

HelloResult hello_parse(const uint8_t *data, size_t size, HostName *name)
{
    g_autoptr(GByteArray) message = g_byte_array_new();
    Codec in = codec_reader(data, MIN(size, HELLO_MAX_BYTES));
    while (in.left >= RECORD_HEADER_BYTES) {
        uint8_t type = 0;
        uint16_t version = 0;
        codec_u8(&in, &type);
        codec_u16(&in, &version);
        if (type != RECORD_HANDSHAKE || version >> 8 != 3)
            return HELLO_MALFORMED;
        Codec fragment = read_vector(&in, 2);
        if (in.failed)
            break;
        if (fragment.left == 0 || fragment.left > RECORD_MAX_BYTES)
            return HELLO_MALFORMED;
        g_byte_array_append(message, fragment.in, (guint)fragment.left);
        HelloResult result = read_message(message, name);
        if (result != HELLO_INCOMPLETE)
            return result;
    }
    return size >= HELLO_MAX_BYTES ? HELLO_MALFORMED : HELLO_INCOMPLETE;
}
