#include "keeper/protocol.h"

#include "base/text.h"

void keeper_launch_codec(Codec *codec, void *message)
{
    KeeperLaunch *launch = message;
    vmm_shape_codec(codec, &launch->shape);
    codec_bool(codec, &launch->restore);
    codec_u64(codec, &launch->disk_bytes);
    codec_u32(codec, &launch->generation);
}

void keeper_request_codec(Codec *codec, void *message)
{
    KeeperRequest *request = message;
    codec_u32(codec, &request->version);
    codec_i64(codec, &request->epoch);
    codec_i64(codec, &request->lease_deadline_us);
}

void keeper_status_codec(Codec *codec, void *message)
{
    KeeperStatus *status = message;
    codec_u32(codec, &status->version);
    codec_i64(codec, &status->epoch);
}

void keeper_ending_codec(Codec *codec, void *message)
{
    KeeperEnding *ending = message;
    codec_bool(codec, &ending->by_guest);
    codec_string(codec, &ending->reason);
}

void keeper_error_codec(Codec *codec, void *message)
{
    KeeperError *failure = message;
    codec_u32(codec, &failure->code);
    codec_string(codec, &failure->message);
    codec_require(codec, failure->code < BERTH_ERROR_COUNT);
}

void keeper_extent_codec(Codec *codec, void *message)
{
    KeeperExtent *extent = message;
    codec_u64(codec, &extent->offset);
    codec_slice(codec, &extent->data);
    codec_require(codec, extent->offset <= INT64_MAX);
}

void keeper_zeros_codec(Codec *codec, void *message)
{
    KeeperZeros *zeros = message;
    codec_u64(codec, &zeros->offset);
    codec_u64(codec, &zeros->size);
}

bool keeper_send_error(Channel *channel, const Ctx *ctx, const GError *cause)
{
    KeeperError failure = { error_code(cause), cause->message };
    return channel_send(channel, ctx, KEEPER_ERROR, keeper_error_codec, &failure, NULL);
}

bool keeper_receive(Channel *channel, const Ctx *ctx, Frame *frame, GError **error)
{
    if (!channel_receive(channel, ctx, frame, error))
        return false;
    if (frame->type != KEEPER_ERROR)
        return true;
    KeeperError failure;
    if (!frame_expect(frame, KEEPER_ERROR, keeper_error_codec, &failure, error))
        return false;
    g_autofree char *message = text_printable(failure.message);
    return fail(error, (BerthError)failure.code, "%.1000s", message);
}

bool keeper_expect(Channel *channel, const Ctx *ctx, uint8_t type, CodecFunc *func, void *message,
                   GError **error)
{
    Frame frame;
    return keeper_receive(channel, ctx, &frame, error) && frame_expect(&frame, type, func, message, error);
}
