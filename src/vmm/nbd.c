#include "vmm/nbd.h"

#include "base/cleanup.h"
#include "base/io.h"
#include "wire/codec.h"

#include <endian.h>

#define MAGIC_GREETING UINT64_C(0x4e42444d41474943)
#define MAGIC_OPTION UINT64_C(0x49484156454f5054)
#define MAGIC_OPTION_REPLY UINT64_C(0x0003e889045565a9)
#define MAGIC_REQUEST 0x25609513U
#define MAGIC_REPLY 0x67446698U

#define OPTION_REFUSED_UNSUPPORTED 0x80000001U
#define OPTION_REFUSED_INVALID 0x80000003U

#define OPTION_HEADER_BYTES 16
#define REQUEST_BYTES 28
#define OPTION_MAX_BYTES 8192
#define OPTIONS_MAX 32
#define PREFERRED_BYTES 4096

enum {
    HANDSHAKE_FIXED_NEWSTYLE = 1,
    HANDSHAKE_NO_ZEROES = 2
};
enum {
    OPTION_EXPORT_NAME = 1,
    OPTION_ABORT = 2,
    OPTION_INFO = 6,
    OPTION_GO = 7
};
enum {
    OPTION_REPLY_ACK = 1,
    OPTION_REPLY_INFO = 3
};
enum {
    INFO_EXPORT = 0,
    INFO_BLOCK_SIZE = 3
};
enum {
    EXPORT_HAS_FLAGS = 1 << 0,
    EXPORT_READ_ONLY = 1 << 1,
    EXPORT_FLUSH = 1 << 2,
    EXPORT_FUA = 1 << 3,
    EXPORT_TRIM = 1 << 5,
    EXPORT_WRITE_ZEROES = 1 << 6,
};
enum {
    COMMAND_READ,
    COMMAND_WRITE,
    COMMAND_DISCONNECT,
    COMMAND_FLUSH,
    COMMAND_TRIM,
    COMMAND_WRITE_ZEROES = 6
};
enum {
    COMMAND_FLAG_FUA = 1,
    COMMAND_FLAG_NO_HOLE = 2
};

typedef struct {
    uint32_t type, size;
} Option;

typedef struct {
    uint16_t flags, command;
    uint64_t cookie, offset;
    uint32_t size;
} Request;

static bool option_parse(const uint8_t bytes[OPTION_HEADER_BYTES], Option *option, GError **error)
{
    Codec in = codec_reader(bytes, OPTION_HEADER_BYTES);
    uint64_t magic;
    codec_u64(&in, &magic);
    codec_u32(&in, &option->type);
    codec_u32(&in, &option->size);
    if (magic != MAGIC_OPTION)
        return fail(error, BERTH_ERROR_PROTOCOL, "an NBD option has the wrong magic number");
    return option->size <= OPTION_MAX_BYTES ||
           fail(error, BERTH_ERROR_PROTOCOL, "an NBD option is longer than %d bytes", OPTION_MAX_BYTES);
}

/* An export's name and a list of what the client wants to know. Neither changes the answer. */
static bool export_query_is_valid(const uint8_t *bytes, size_t size)
{
    Codec in = codec_reader(bytes, size);
    Slice name;
    uint16_t wishes = 0;
    codec_slice(&in, &name);
    codec_u16(&in, &wishes);
    return !in.failed && in.left == wishes * sizeof(uint16_t);
}

static bool request_parse(const uint8_t bytes[REQUEST_BYTES], Request *request, GError **error)
{
    Codec in = codec_reader(bytes, REQUEST_BYTES);
    uint32_t magic;
    codec_u32(&in, &magic);
    codec_u16(&in, &request->flags);
    codec_u16(&in, &request->command);
    codec_u64(&in, &request->cookie);
    codec_u64(&in, &request->offset);
    codec_u32(&in, &request->size);
    if (magic != MAGIC_REQUEST)
        return fail(error, BERTH_ERROR_PROTOCOL, "an NBD request has the wrong magic number");
    return request->command != COMMAND_WRITE || request->size <= DISK_PAYLOAD_MAX_BYTES ||
           fail(error, BERTH_ERROR_PROTOCOL, "an NBD write is longer than %lu bytes", DISK_PAYLOAD_MAX_BYTES);
}

static bool send_message(DiskServer *server, void *header, size_t header_size, void *body, size_t body_size,
                         GError **error)
{
    struct iovec parts[] = { { header, header_size }, { body, body_size } };
    return io_writev_all(server->ctx, server->fd, parts, G_N_ELEMENTS(parts), error);
}

static bool greet(DiskServer *server, GError **error)
{
    uint64_t magic[] = { htobe64(MAGIC_GREETING), htobe64(MAGIC_OPTION) };
    uint16_t offered = htobe16(HANDSHAKE_FIXED_NEWSTYLE | HANDSHAKE_NO_ZEROES);
    uint32_t chosen;
    if (!send_message(server, magic, sizeof magic, &offered, sizeof offered, error) ||
        !io_read_exact(server->ctx, server->fd, &chosen, sizeof chosen, error))
        return false;
    return (be32toh(chosen) & ~(uint32_t)HANDSHAKE_NO_ZEROES) == HANDSHAKE_FIXED_NEWSTYLE ||
           fail(error, BERTH_ERROR_PROTOCOL, "the NBD client does not speak the fixed newstyle handshake");
}

static bool reply_to_option(DiskServer *server, const Option *option, uint32_t reply, void *body,
                            uint32_t size, GError **error)
{
    struct __attribute__((packed)) {
        uint64_t magic;
        uint32_t option, reply, size;
    } header = { htobe64(MAGIC_OPTION_REPLY), htobe32(option->type), htobe32(reply), htobe32(size) };
    return send_message(server, &header, sizeof header, body, size, error);
}

static bool describe_export(DiskServer *server, const Option *option, GError **error)
{
    uint16_t flags =
        EXPORT_HAS_FLAGS | EXPORT_FLUSH |
        (server->disk.read_only ? EXPORT_READ_ONLY : EXPORT_FUA | EXPORT_TRIM | EXPORT_WRITE_ZEROES);
    struct __attribute__((packed)) {
        uint16_t type;
        uint64_t size;
        uint16_t flags;
    } export = { htobe16(INFO_EXPORT), htobe64(server->disk.size_bytes), htobe16(flags) };
    struct __attribute__((packed)) {
        uint16_t type;
        uint32_t least, preferred, most;
    } sizes = { htobe16(INFO_BLOCK_SIZE), htobe32(1), htobe32(PREFERRED_BYTES),
                htobe32(DISK_PAYLOAD_MAX_BYTES) };

    return reply_to_option(server, option, OPTION_REPLY_INFO, &export, sizeof export, error) &&
           reply_to_option(server, option, OPTION_REPLY_INFO, &sizes, sizeof sizes, error) &&
           reply_to_option(server, option, OPTION_REPLY_ACK, NULL, 0, error);
}

static bool serve_option(DiskServer *server, bool *agreed, GError **error)
{
    uint8_t header[OPTION_HEADER_BYTES];
    Option option;
    if (!io_read_exact(server->ctx, server->fd, header, sizeof header, error) ||
        !option_parse(header, &option, error) ||
        !io_read_exact(server->ctx, server->fd, server->buffer, option.size, error))
        return false;

    switch (option.type) {
    case OPTION_INFO:
    case OPTION_GO:
        if (!export_query_is_valid(server->buffer, option.size))
            return reply_to_option(server, &option, OPTION_REFUSED_INVALID, NULL, 0, error);
        *agreed = option.type == OPTION_GO;
        return describe_export(server, &option, error);
    case OPTION_ABORT:
        return reply_to_option(server, &option, OPTION_REPLY_ACK, NULL, 0, error) &&
               fail(error, BERTH_ERROR_CLOSED, "the NBD client has left");
    case OPTION_EXPORT_NAME: /* has no way to be refused, or to be told the longest request */
        return fail(error, BERTH_ERROR_PROTOCOL, "the NBD client is too old: it must use NBD_OPT_GO");
    default:
        return reply_to_option(server, &option, OPTION_REFUSED_UNSUPPORTED, NULL, 0, error);
    }
}

static bool negotiate(DiskServer *server, GError **error)
{
    bool agreed = false;
    for (int i = 0; i < OPTIONS_MAX && !agreed; i++)
        if (!serve_option(server, &agreed, error))
            return false;
    return agreed || fail(error, BERTH_ERROR_PROTOCOL, "the NBD client sent over %d options", OPTIONS_MAX);
}

/* The protocol's error numbers are those of Linux. */
static bool carry_out(DiskServer *server, const Request *request, int *status, GError **error)
{
    VmmDiskRequest work = { VMM_DISK_ZERO, request->offset, request->size, server->buffer };
    *status = EINVAL;
    if (request->flags & ~(COMMAND_FLAG_FUA | COMMAND_FLAG_NO_HOLE))
        return true;

    switch (request->command) {
    case COMMAND_FLUSH:
        *status = 0;
        return true;
    case COMMAND_READ:
    case COMMAND_WRITE:
        work.action = request->command == COMMAND_READ ? VMM_DISK_READ : VMM_DISK_WRITE;
        break;
    case COMMAND_TRIM:
    case COMMAND_WRITE_ZEROES:
        break;
    default:
        return true;
    }
    return disk_server_carry_out(server, &work, status, error);
}

static bool answer(DiskServer *server, const Request *request, GError **error)
{
    int status;
    if (!carry_out(server, request, &status, error))
        return false;
    struct {
        uint32_t magic, status;
        uint64_t cookie;
    } header = { htobe32(MAGIC_REPLY), htobe32((uint32_t)status), htobe64(request->cookie) };
    size_t size = request->command == COMMAND_READ && status == 0 ? request->size : 0;
    return send_message(server, &header, sizeof header, server->buffer, size, error);
}

static bool serve_request(DiskServer *server, GError **error)
{
    uint8_t header[REQUEST_BYTES];
    Request request;
    if (!disk_server_wait(server, error) ||
        !io_read_exact(server->ctx, server->fd, header, sizeof header, error) ||
        !request_parse(header, &request, error))
        return false;
    if (request.command == COMMAND_DISCONNECT)
        return fail(error, BERTH_ERROR_CLOSED, "the NBD client has left");
    size_t payload = request.command == COMMAND_WRITE ? request.size : 0;
    return io_read_exact(server->ctx, server->fd, server->buffer, payload, error) &&
           answer(server, &request, error);
}

void nbd_protocol(DiskServer *server, GError **error)
{
    bool serving = greet(server, error) && negotiate(server, error);
    while (serving)
        serving = serve_request(server, error);
}

int nbd_start(const VmmDisk *disk, GError **error)
{
    auto_fd int ours = -1;
    auto_fd int theirs = -1;
    if (!io_socket_pair(&ours, &theirs, error) || !disk_serve_in_background(ours, disk, nbd_protocol, error))
        return -1;
    ours = -1;
    return g_steal_fd(&theirs);
}
