#include "gateway/proxy.h"

#include "base/io.h"
#include "gateway/reach.h"
#include "http/url.h"

#include <string.h>
#include <sys/socket.h>

#define SCHEME "http://"
#define ANSWER_MAX_BYTES (16 * KIB)

static bool parse_user(Proxy *proxy, const char *text, size_t size)
{
    g_autofree char *user = url_decode(text, size, NULL);
    if (!user)
        return false;
    g_autofree char *pair = g_strconcat(user, strchr(user, ':') ? "" : ":", NULL);
    proxy->authorization = g_base64_encode((const guchar *)pair, strlen(pair));
    return true;
}

static bool parse_url(Proxy *proxy, const char *url)
{
    if (!g_str_has_prefix(url, SCHEME))
        return false;
    const char *start = url + strlen(SCHEME), *at = strrchr(start, '@');
    g_autofree char *host = g_ascii_strdown(at ? at + 1 : start, -1);
    if (g_str_has_suffix(host, "/"))
        host[strlen(host) - 1] = '\0';
    return (!at || parse_user(proxy, start, (size_t)(at - start))) &&
           address_parse(host, 80, &proxy->address, NULL) && proxy->address.port != 0;
}

bool proxy_init(Proxy *proxy, const char *url, GError **error)
{
    *proxy = (Proxy){ 0 };
    return !url || !*url || parse_url(proxy, url) ||
           fail(error, BERTH_ERROR_INVALID, "[egress] proxy must be " SCHEME "[USER:PASSWORD@]HOST:PORT");
}

void proxy_clear(Proxy *proxy)
{
    g_clear_pointer(&proxy->authorization, g_free);
}

/* What follows the head belongs to the target, which may speak first. So bytes are looked at, then taken. */
static bool read_head(const Ctx *ctx, int fd, char head[ANSWER_MAX_BYTES], GError **error)
{
    for (size_t used = 0; used < ANSWER_MAX_BYTES;) {
        if (!ctx_wait_fd(ctx, fd, POLLIN, error))
            return false;
        ssize_t seen = recv(fd, head + used, ANSWER_MAX_BYTES - used, MSG_PEEK);
        if (seen <= 0)
            return fail(error, BERTH_ERROR_CLOSED, "the connection was closed");
        const char *end = memmem(head, used + (size_t)seen, "\r\n\r\n", 4);
        size_t size = end ? (size_t)(end + 4 - head) - used : (size_t)seen;
        if (!io_read_exact(ctx, fd, head + used, size, error))
            return false;
        if (end)
            return true;
        used += size;
    }
    return fail(error, BERTH_ERROR_PROTOCOL, "its answer is too long");
}

/* 0 if it is not HTTP. `head` has a NUL after it. */
static unsigned status_of(const char *head)
{
    size_t offset = strlen("HTTP/1.1 ");
    if (!g_str_has_prefix(head, "HTTP/1.") || strcspn(head, " ") != offset - 1 ||
        strspn(head + offset, G_CSET_DIGITS) != 3)
        return 0;
    return (unsigned)g_ascii_strtoull(head + offset, NULL, 10);
}

bool proxy_open_tunnel(const Proxy *proxy, const Ctx *ctx, int fd, const Address *target, GError **error)
{
    AddressText where = address_format(target);
    g_autoptr(GString) request = g_string_new(NULL);
    g_string_printf(request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", where.text, where.text);
    if (proxy->authorization)
        g_string_append_printf(request, "Proxy-Authorization: Basic %s\r\n", proxy->authorization);
    g_string_append(request, "\r\n");

    g_autofree char *head = g_malloc0(ANSWER_MAX_BYTES + 1);
    g_autoptr(GError) cause = NULL;
    if (!io_write_all(ctx, fd, request->str, request->len, &cause) || !read_head(ctx, fd, head, &cause))
        return fail(error, BERTH_ERROR_UNAVAILABLE, "the upstream proxy failed: %s", cause->message);
    unsigned status = status_of(head);
    if (status == 0)
        return fail(error, BERTH_ERROR_UNAVAILABLE, "the upstream proxy does not speak HTTP");
    if (status == 403)
        return fail_field(error, BERTH_ERROR_FORBIDDEN, RULE_OPERATOR, "the upstream proxy refuses %s",
                          where.text);
    return status / 100 == 2 ||
           fail(error, BERTH_ERROR_UNAVAILABLE, "the upstream proxy answered %u for %s%s", status, where.text,
                status == 407 ? ": it wants another user or password in [egress] proxy" : "");
}
