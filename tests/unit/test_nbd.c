/* Conversations are written in hex, as they go over the socket. */
#include "base/cleanup.h"
#include "base/fs.h"
#include "base/io.h"
#include "base/log.h"
#include "base/text.h"
#include "keeper/disk.h"
#include "vmm/nbd.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#define GREETING "4e42444d41474943 49484156454f5054 0003"
#define CLIENT_FLAGS "00000003"
#define OPTION "49484156454f5054"
#define OPTION_REPLY "0003e889045565a9"
#define GO OPTION "00000007 00000009 00000001 78 0001 0003"
/* 16 MiB with these flags; requests of 1 byte to 1 MiB, best in 4 KiB. */
#define EXPORT(option, flags)                                                                                \
    OPTION_REPLY option "00000003 0000000c 0000 0000000001000000" flags OPTION_REPLY option                  \
                        "00000003 0000000e 0003 00000001 00001000 00100000" OPTION_REPLY option              \
                        "00000001 00000000"
#define WRITABLE EXPORT("00000007", "006d")

#define COOKIE "0102030405060708"
#define REQUEST(flags_and_command, offset, size) "25609513" flags_and_command COOKIE offset size
#define AT_0 "0000000000000000"
#define AT_1 "0000000000000001"
#define AT_END "0000000001000000"
#define READ_4 REQUEST("0000 0000", AT_0, "00000004")
#define REPLY(status) "67446698 000000" status COOKIE
#define BASE_DATA "62617365"

typedef enum {
    DISK_WRITABLE,
    DISK_READ_ONLY,
    DISK_FULL,
} DiskKind;

typedef struct {
    const char *name, *sent, *expected;
    const char *failure; /* part of the PROTOCOL error that ends it, or NULL */
    DiskKind disk;
} Conversation;

#define AGREED(sent, expected) CLIENT_FLAGS GO sent, GREETING WRITABLE expected
#define TIMES_32(text) TIMES_4(TIMES_4(text text))
#define TIMES_4(text) text text text text

static const Conversation conversations[] = {
    { "silent_client", "", GREETING },
    { "old_style_client", "00000000", GREETING, "fixed newstyle" },
    { "unknown_client_flags", "00000007", GREETING, "fixed newstyle" },
    { "option_magic", CLIENT_FLAGS AT_0 AT_0, GREETING, "magic" },
    { "option_too_long", CLIENT_FLAGS OPTION "00000007 ffffffff", GREETING, "longer" },
    { "export_name", CLIENT_FLAGS OPTION "00000001 00000000", GREETING, "NBD_OPT_GO" },
    { "abort", CLIENT_FLAGS OPTION "00000002 00000000" GO,
      GREETING OPTION_REPLY "00000002 00000001 00000000" },
    { "structured_replies", CLIENT_FLAGS OPTION "00000008 00000000" GO,
      GREETING OPTION_REPLY "00000008 80000001 00000000" WRITABLE },
    { "endless_options", CLIENT_FLAGS TIMES_32(OPTION "0000000b 00000000") GO,
      GREETING TIMES_32(OPTION_REPLY "0000000b 80000001 00000000"), "over 32 options" },
    { "name_overruns_option", CLIENT_FLAGS OPTION "00000007 00000006 fffffffe 0000" GO,
      GREETING OPTION_REPLY "00000007 80000003 00000000" WRITABLE },
    { "info", CLIENT_FLAGS OPTION "00000006 00000006 00000000 0000" GO,
      GREETING EXPORT("00000006", "006d") WRITABLE },

    { "write",
      AGREED(REQUEST("0001 0001", AT_1, "00000002") "aabb" READ_4, REPLY("00") REPLY("00") "62aabb65") },
    { "trim", AGREED(REQUEST("0000 0004", AT_1, "00ffffff") READ_4, REPLY("00") REPLY("00") "62000000") },
    { "write_zeroes",
      AGREED(REQUEST("0002 0006", AT_1, "00000001") READ_4, REPLY("00") REPLY("00") "62007365") },
    { "flush", AGREED(REQUEST("0000 0003", AT_0, "00000000"), REPLY("00")) },
    { "disconnect", AGREED(REQUEST("0000 0002", AT_0, "00000000") READ_4, "") },
    { "read_past_end",
      AGREED(REQUEST("0000 0000", AT_END, "00000001") READ_4, REPLY("16") REPLY("00") BASE_DATA) },
    { "write_past_end",
      AGREED(REQUEST("0000 0001", AT_END, "00000001") "aa" READ_4, REPLY("16") REPLY("00") BASE_DATA) },
    { "offset_wraps", AGREED(REQUEST("0000 0004", "ffffffffffffffff", "00000002"), REPLY("16")) },
    { "read_too_long", AGREED(REQUEST("0000 0000", AT_0, "00100001"), REPLY("16")) },
    { "write_too_long", AGREED(REQUEST("0000 0001", AT_0, "00100001"), ""), "longer" },
    { "write_cut_short", AGREED(REQUEST("0000 0001", AT_0, "00000004") "aa", "") },
    { "unknown_command", AGREED(REQUEST("0000 0063", AT_0, "00000004"), REPLY("16")) },
    { "unknown_flag", AGREED(REQUEST("8000 0000", AT_0, "00000004"), REPLY("16")) },
    { "request_magic", AGREED(AT_0 AT_0 AT_0 "00000000", ""), "magic" },
    { "host_disk_full",
      AGREED(REQUEST("0000 0001", AT_0, "00000001") "aa" READ_4, REPLY("1c") REPLY("00") BASE_DATA),
      .disk = DISK_FULL },
    { "read_only",
      CLIENT_FLAGS GO REQUEST("0000 0001", AT_0, "00000001") "aa" REQUEST("0000 0004", AT_0, "00001000")
          READ_4,
      GREETING EXPORT("00000007", "0007") REPLY("01") REPLY("01") REPLY("00") BASE_DATA,
      .disk = DISK_READ_ONLY },
};

static char *without_spaces(const char *text)
{
    g_auto(GStrv) parts = g_strsplit(text, " ", -1);
    return g_strjoinv("", parts);
}

static BlockMap *map_new(DiskKind kind)
{
    g_autoptr(GBytes) base = g_bytes_new_static("base", 4);
    int scratch_fd =
        kind == DISK_FULL ? open("/dev/full", O_RDWR | O_CLOEXEC) : fs_memory_file("scratch", 0, NULL);
    return block_map_new(block_source_from_file(fs_sealed_copy("base", base, NULL), 16 * MIB, NULL),
                         scratch_fd);
}

static void send_hex(int fd, const char *spaced)
{
    g_autofree char *hex = without_spaces(spaced);
    uint8_t bytes[1024];
    g_assert_cmpuint(strlen(hex) / 2, <=, sizeof bytes);
    g_assert_true(hex_decode(hex, bytes, strlen(hex) / 2));
    g_assert_true(io_write_all(ctx_background(), fd, bytes, strlen(hex) / 2, NULL));
}

static void expect_hex(int fd, const char *spaced)
{
    uint8_t bytes[1024];
    ssize_t got = read(fd, bytes, sizeof bytes);
    g_assert_cmpint(got, >, 0);
    char hex[2 * sizeof bytes + 1];
    hex_encode(bytes, (size_t)got, hex);
    g_autofree char *expected = without_spaces(spaced);
    g_assert_cmpstr(hex, ==, expected);
}

static void test_conversation(const void *data)
{
    const Conversation *conversation = data;
    g_autoptr(BlockMap) map = map_new(conversation->disk);
    auto_fd int client = -1;
    auto_fd int server = -1;
    g_assert_true(io_socket_pair(&client, &server, NULL));
    send_hex(client, conversation->sent);
    shutdown(client, SHUT_WR);

    g_autoptr(GError) error = NULL;
    VmmDisk disk = disk_of_block_map(map, conversation->disk == DISK_READ_ONLY, NULL);
    bool ended_well = disk_serve(ctx_background(), server, &disk, nbd_protocol, &error);
    expect_hex(client, conversation->expected);
    g_assert_cmpint(ended_well, ==, !conversation->failure);
    if (conversation->failure) {
        g_assert_error(error, BERTH_ERROR, BERTH_ERROR_PROTOCOL);
        g_assert_nonnull(strstr(error->message, conversation->failure));
    }
}

/* The client asks for more than the socket holds, and never reads it. */
static void test_stalled_client_obeys_ctx(void)
{
    g_autoptr(BlockMap) map = map_new(DISK_WRITABLE);
    auto_fd int client = -1;
    auto_fd int server = -1;
    g_assert_true(io_socket_pair(&client, &server, NULL));
    send_hex(client, CLIENT_FLAGS GO TIMES_32(REQUEST("0000 0000", AT_0, "00100000")));

    Ctx ctx = ctx_with_timeout(ctx_background(), 100);
    g_autoptr(GError) error = NULL;
    VmmDisk disk = disk_of_block_map(map, false, NULL);
    g_assert_false(disk_serve(&ctx, server, &disk, nbd_protocol, &error));
    g_assert_error(error, BERTH_ERROR, BERTH_ERROR_TIMEOUT);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    signal(SIGPIPE, SIG_IGN);
    log_set_level(LOG_LEVEL_ERROR);
    for (size_t i = 0; i < G_N_ELEMENTS(conversations); i++) {
        g_autofree char *path = g_strconcat("/nbd/", conversations[i].name, NULL);
        g_test_add_data_func(path, &conversations[i], test_conversation);
    }
    g_test_add_func("/nbd/stalled_client_obeys_ctx", test_stalled_client_obeys_ctx);
    return g_test_run();
}
