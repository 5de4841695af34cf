/* The protocol between the server and a keeper, in frames on Unix sockets.
 *
 * The server starts a keeper with the descriptors below, and sends LAUNCH on the first. Once OK has come back
 * that connection is a WATCH; if it closes before a CLAIM the keeper ends, so machines that belong to nobody
 * never outlive their server. Every other request has a connection of its own, and ERROR may stand in for
 * any reply.
 *
 *   WATCH   -> STATUS, and ENDED when the guest or its VMM has stopped for good
 *   CLAIM   -> OK      gives it an epoch and a lease, and lets it run; at the same epoch, renews the lease
 *   PAUSE, RESUME -> OK
 *   DIAL    -> OK, with a socket that is connecting to the agent
 *   CAPTURE -> STATE* MEMORY* (DISK | DISK_ZEROS)* OK, of a paused guest
 *
 * After ENDED a keeper waits, with the reason, until a server kills it. A keeper outlives an upgrade, so a
 * server must speak every released version. It reads hostile bytes, so its replies are untrusted. */
#pragma once

#include "vmm/vmm.h"
#include "wire/channel.h"

#define KEEPER_PROTOCOL_VERSION 1
#define KEEPER_LEASE_ENDLESS INT64_MAX

enum {
    KEEPER_FD_OWNER = 3,
    KEEPER_FD_LISTENER,
    KEEPER_FD_SCRATCH,     /* an unlinked file for the blocks that the guest writes */
    KEEPER_FD_ROOT_DISK,   /* read-only */
    KEEPER_FD_SYSTEM_DISK, /* read-only */
    KEEPER_FD_KERNEL,      /* these two to boot */
    KEEPER_FD_INITRAMFS,
    KEEPER_FD_MEMORY, /* these three to restore */
    KEEPER_FD_STATE,
    KEEPER_FD_DISK_CHANGES, /* DISK frames, as CAPTURE sent them */
    KEEPER_FD_COUNT,
};

typedef enum {
    KEEPER_OK = 1,
    KEEPER_ERROR = 2,      /* KeeperError */
    KEEPER_STATUS = 3,     /* KeeperStatus */
    KEEPER_ENDED = 4,      /* KeeperEnding */
    KEEPER_STATE = 5,      /* the body is the next bytes of the device state */
    KEEPER_MEMORY = 6,     /* KeeperExtent */
    KEEPER_DISK = 7,       /* KeeperExtent */
    KEEPER_DISK_ZEROS = 8, /* KeeperZeros */

    KEEPER_LAUNCH = 20, /* KeeperLaunch */
    KEEPER_WATCH = 21,  /* KeeperRequest, as are the rest */
    KEEPER_CLAIM = 22,
    KEEPER_PAUSE = 23,
    KEEPER_RESUME = 24,
    KEEPER_DIAL = 25,
    KEEPER_CAPTURE = 26,
} KeeperFrameType;

typedef struct {
    VmmShape shape;
    bool restore;
    uint64_t disk_bytes;
    /* Picks the host's address on the control link. It must differ from the one that a restored guest knew.
     */
    uint32_t generation;
} KeeperLaunch;

typedef struct {
    uint32_t version;
    int64_t epoch;             /* 0 before a claim. Any other than the keeper's is refused, except by WATCH */
    int64_t lease_deadline_us; /* CLAIM; on CLOCK_BOOTTIME. Past it the guest is paused */
} KeeperRequest;

typedef struct {
    uint32_t version;
    int64_t epoch;
} KeeperStatus;

typedef struct {
    bool by_guest; /* it shut itself down, or panicked */
    const char *reason;
} KeeperEnding;

typedef struct {
    uint32_t code; /* a BerthError */
    const char *message;
} KeeperError;

typedef struct {
    uint64_t offset;
    Slice data;
} KeeperExtent;

typedef struct {
    uint64_t offset, size;
} KeeperZeros;

CodecFunc keeper_launch_codec, keeper_request_codec, keeper_status_codec, keeper_ending_codec,
    keeper_error_codec, keeper_extent_codec, keeper_zeros_codec;

bool keeper_send_error(Channel *channel, const Ctx *ctx, const GError *cause);
/* Receives a frame; an ERROR frame becomes the failure. */
bool keeper_receive(Channel *channel, const Ctx *ctx, Frame *frame, GError **error);
bool keeper_expect(Channel *channel, const Ctx *ctx, uint8_t type, CodecFunc *func, void *message,
                   GError **error);
