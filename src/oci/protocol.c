#include "oci/protocol.h"

void unpack_limit_codec(Codec *codec, void *message)
{
    codec_u64(codec, message);
}

void unpack_layer_codec(Codec *codec, void *message)
{
    codec_string(codec, message);
}

void unpack_failure_codec(Codec *codec, void *message)
{
    UnpackFailure *failure = message;
    codec_u8(codec, &failure->code);
    codec_string(codec, &failure->message);
    codec_require(codec, failure->code < BERTH_ERROR_COUNT);
}

void unpack_member_codec(Codec *codec, void *message)
{
    UnpackMember *member = message;
    codec_string(codec, &member->name);
    codec_string(codec, &member->link);
    codec_u64(codec, &member->offset);
    codec_u64(codec, &member->size);
    codec_require(codec, member->offset < INT64_MAX / 2 && member->size < INT64_MAX / 2);
}
