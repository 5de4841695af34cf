/* `berth unpack`: an image is decompressed and its tars are read here, with no files, network or privileges.
 */
#include "base/confine.h"
#include "oci/import.h"
#include "oci/layer.h"
#include "oci/listing.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* One layer's DATA frames. */
typedef struct {
    Channel *channel;
    Slice left;
    bool ended;
} Incoming;

static ssize_t read_incoming(void *data, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    Incoming *incoming = data;
    while (incoming->left.size == 0) {
        Frame frame;
        if (incoming->ended)
            return 0;
        if (!channel_receive(incoming->channel, ctx, &frame, error))
            return -1;
        incoming->ended = frame.type != UNPACK_DATA;
        incoming->left = frame.body;
    }
    uint32_t size = MIN(capacity, incoming->left.size);
    memcpy(buffer, incoming->left.data, size);
    incoming->left = (Slice){ incoming->left.data + size, incoming->left.size - size };
    return size;
}

static bool send_done(Channel *channel, GError **error)
{
    return channel_send(channel, ctx_background(), UNPACK_DONE, NULL, NULL, error);
}

static bool write_disk(Channel *channel, uint64_t max_bytes, GError **error)
{
    g_autoptr(Unpacker) unpacker = unpacker_new(UNPACK_FD_OUTPUT, max_bytes);
    for (Frame frame;
         send_done(channel, error) && channel_receive(channel, ctx_background(), &frame, error);) {
        if (frame.type == UNPACK_FINISH)
            return unpacker_finish(unpacker, error);
        const char *text;
        OciDigest diff_id;
        if (!frame_expect(&frame, UNPACK_LAYER, unpack_layer_codec, &text, error) ||
            !oci_digest_parse(text, &diff_id, error) ||
            !unpacker_apply(unpacker, (ByteSource){ read_incoming, &(Incoming){ channel } }, &diff_id, error))
            return false;
    }
    return false;
}

static bool send_member(void *channel, const UnpackMember *member, GError **error)
{
    return channel_send(channel, ctx_background(), UNPACK_MEMBER, unpack_member_codec, member, error);
}

static bool work(Channel *channel, GError **error)
{
    /* OpenSSL loads its settings and providers at first use, which must be while there are files. */
    verifier_free(verifier_new(&(OciDigest){ "sha256:" }));
    Frame frame;
    uint64_t max_bytes;
    if (!confine_self(error) || !channel_receive(channel, ctx_background(), &frame, error))
        return false;
    if (frame.type == UNPACK_LIST)
        return frame_expect(&frame, UNPACK_LIST, unpack_limit_codec, &max_bytes, error) &&
               listing_read(UNPACK_FD_ARCHIVE, UNPACK_FD_OUTPUT, max_bytes, send_member, channel, error);
    return frame_expect(&frame, UNPACK_BEGIN, unpack_limit_codec, &max_bytes, error) &&
           write_disk(channel, max_bytes, error);
}

int oci_unpack_main(int argc, char **argv)
{
    Channel *channel = channel_new(UNPACK_FD_SOCKET);
    GError *error = NULL;
    if (work(channel, &error))
        _exit(!send_done(channel, NULL));
    UnpackFailure failure = { (uint8_t)error_code(error), error->message };
    if (getpid() == 1)
        channel_send(channel, ctx_background(), UNPACK_FAILED, unpack_failure_codec, &failure, NULL);
    else
        fprintf(stderr, "berth: %s\n", error->message);
    _exit(1);
}
