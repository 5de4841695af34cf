/* What is not taken for TLS or HTTP may be relayed unread, so both are drawn as widely as servers draw them.
 */
#include "gateway/web.h"
#include "http/message.h"

#include <string.h>

#define RECORD_CHANGE_CIPHER 20
#define RECORD_ALERT 21
#define RECORD_HANDSHAKE 22
#define RECORD_DATA 23
#define CLIENT_HELLO 1

/* Some servers skip other records before the hello, and some take nearly any version for the first record. */
static Opening classify_record(const uint8_t *data, size_t size)
{
    if (size < 2)
        return OPENING_UNDECIDED;
    if (data[1] == 3)
        return OPENING_TLS;
    if (data[1] >= 0x10 || (data[0] != RECORD_HANDSHAKE && data[0] != RECORD_ALERT))
        return OPENING_OTHER;
    if (size < 6)
        return OPENING_UNDECIDED;
    bool has_payload = data[3] || data[4];
    return has_payload && data[5] == CLIENT_HELLO ? OPENING_TLS : OPENING_OTHER;
}

/* White space, to one server or another. */
static bool is_gap(uint8_t c)
{
    return c == ' ' || (c >= '\t' && c <= '\r') || (c >= 0x1c && c <= 0x1f) || c == 0x85 || c == 0xa0;
}

static bool starts_with(const uint8_t *data, const uint8_t *end, const char *text)
{
    return (size_t)(end - data) >= strlen(text) &&
           g_ascii_strncasecmp((const char *)data, text, strlen(text)) == 0;
}

/* A word and then a path or a URL, or a word and then "HTTP/" anywhere in its line. */
static Opening classify_line(const uint8_t *at, const uint8_t *end)
{
    while (at < end && is_gap(*at))
        at++;
    /* Git's own protocol opens with a length in hex, a command and a path. */
    bool may_be_method = at < end && !g_ascii_isdigit(*at);
    while (at < end && http_is_token((const char *)at, 1))
        at++;
    if (at < end && !is_gap(*at))
        return OPENING_OTHER;
    while (at < end && *at != '\n' && is_gap(*at))
        at++;
    if (may_be_method &&
        (starts_with(at, end, "/") || starts_with(at, end, "http:") || starts_with(at, end, "https:")))
        return OPENING_HTTP;
    for (; at < end; at++) {
        if (starts_with(at, end, "HTTP/"))
            return OPENING_HTTP;
        if (*at == '\n' || *at == '\0')
            return OPENING_OTHER;
    }
    return OPENING_UNDECIDED;
}

Opening opening_classify(const uint8_t *data, size_t size)
{
    if (size == 0)
        return OPENING_UNDECIDED;
    if (data[0] >= RECORD_CHANGE_CIPHER && data[0] <= RECORD_DATA)
        return classify_record(data, size);
    Opening opening = classify_line(data, data + size);
    return opening == OPENING_UNDECIDED && size >= HTTP_HEAD_MAX_BYTES ? OPENING_HTTP : opening;
}
