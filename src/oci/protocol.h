/* The frames between the server and `berth unpack`, the confined process, which does one job and ends. It
 * may send FAILED at any time. The server trusts nothing that it says.
 *
 *   LIST                       ->  MEMBER for each, then DONE
 *   BEGIN                      ->  DONE
 *     LAYER, DATA..., END      ->  DONE, for each layer
 *     FINISH                   ->  DONE */
#pragma once

#include "wire/channel.h"

enum {
    UNPACK_FD_SOCKET = 3,
    UNPACK_FD_OUTPUT,  /* the disk image; for LIST, room to expand the archive in */
    UNPACK_FD_ARCHIVE, /* for LIST */
    UNPACK_FD_COUNT,
};

enum {
    UNPACK_LIST = 1, /* uint64_t: the disk's limit */
    UNPACK_BEGIN,    /* the same */
    UNPACK_LAYER,    /* const char *: its diff_id */
    UNPACK_DATA,
    UNPACK_END,
    UNPACK_FINISH,

    UNPACK_DONE,
    UNPACK_FAILED, /* UnpackFailure */
    UNPACK_MEMBER, /* UnpackMember */
};

typedef struct {
    uint8_t code;
    const char *message;
} UnpackFailure;

/* A file or a link in the archive. If anything was written to the output, the offset is in that. */
typedef struct {
    const char *name;
    const char *link; /* from the archive's root, or "" */
    uint64_t offset, size;
} UnpackMember;

CodecFunc unpack_limit_codec, unpack_layer_codec, unpack_failure_codec, unpack_member_codec;
