#include "gateway/name.h"

#include "base/text.h"

#include <arpa/inet.h>
#include <string.h>

#define LABEL_MAX_BYTES 63
#define QUOTED_MAX_BYTES 80
#define V4_OFFSET_BITS 96

static const uint8_t v4_prefix[V4_OFFSET_BITS / 8] = { [10] = 0xff, [11] = 0xff };

static bool fail_text(const char *text, size_t size, const char *complaint, GError **error)
{
    if (!error)
        return false;
    g_autofree char *start = g_strndup(size ? text : "", MIN(size, QUOTED_MAX_BYTES));
    g_autofree char *shown = text_printable(start);
    return fail(error, BERTH_ERROR_INVALID, "\"%s%s\" %s", shown, strlen(start) < size ? "..." : "",
                complaint);
}

/* As inet_aton() and browsers read a part of an address. */
static bool is_number(const char *label)
{
    if (g_str_has_prefix(label, "0x"))
        return label[2 + strspn(label + 2, "0123456789abcdef")] == '\0';
    return label[strspn(label, "0123456789")] == '\0';
}

/* NULL if it is a name. */
static const char *read_name(const char *text, size_t size, HostName *name)
{
    if (size >= sizeof name->text)
        return "is not a host name: it is longer than 253 bytes";
    size_t label = 0;
    for (size_t i = 0; i <= size; i++) {
        if (i == size || text[i] == '.') {
            if (i == label || i - label > LABEL_MAX_BYTES)
                return "is not a host name: each label takes 1 to 63 bytes";
            label = i < size ? i + 1 : label;
        } else if (text[i] & 0x80) {
            return "is not a host name in ASCII: give its xn-- form";
        } else if (!g_ascii_isalnum(text[i]) && text[i] != '-' && text[i] != '_') {
            return "is not a host name: only letters, digits, \"-\", \"_\" and \".\" may be in one";
        }
        name->text[i] = i < size ? g_ascii_tolower(text[i]) : '\0';
    }
    return is_number(name->text + label) ? "is not a host name: it ends in a number" : NULL;
}

bool host_name_parse(const char *text, size_t size, HostName *name, GError **error)
{
    HostName parsed = { 0 };
    const char *complaint = read_name(text, size > 0 && text[size - 1] == '.' ? size - 1 : size, &parsed);
    if (complaint)
        return fail_text(text, size, complaint, error);
    *name = parsed;
    return true;
}

bool host_name_is_under(const char *name, const char *zone)
{
    size_t name_size = strlen(name), zone_size = strlen(zone);
    return name_size > zone_size + 1 && name[name_size - zone_size - 1] == '.' &&
           strcmp(name + name_size - zone_size, zone) == 0;
}

IpAddress ip_address_from_v4(uint32_t value)
{
    IpAddress address;
    uint32_t big = htonl(value);
    memcpy(address.bytes, v4_prefix, sizeof v4_prefix);
    memcpy(address.bytes + sizeof v4_prefix, &big, sizeof big);
    return address;
}

bool ip_address_to_v4(const IpAddress *address, uint32_t *value)
{
    uint32_t big;
    memcpy(&big, address->bytes + sizeof v4_prefix, sizeof big);
    if (value)
        *value = ntohl(big);
    return memcmp(address->bytes, v4_prefix, sizeof v4_prefix) == 0;
}

bool ip_address_parse(const char *text, size_t size, IpAddress *address, GError **error)
{
    char copy[INET6_ADDRSTRLEN] = "";
    if (size > 0 && size < sizeof copy && !memchr(text, '\0', size))
        memcpy(copy, text, size);
    struct in_addr v4;
    if (inet_pton(AF_INET, copy, &v4) == 1) {
        *address = ip_address_from_v4(ntohl(v4.s_addr));
        return true;
    }
    return inet_pton(AF_INET6, copy, address->bytes) == 1 ||
           fail_text(text, size, "is not an IP address", error);
}

static IpAddress keep_prefix(IpAddress address, unsigned prefix)
{
    for (unsigned i = prefix / 8; i < sizeof address.bytes; i++)
        address.bytes[i] &= i == prefix / 8 ? (uint8_t)(0xff00 >> prefix % 8) : 0;
    return address;
}

static bool read_prefix(const char *text, size_t size, unsigned most, unsigned *prefix)
{
    *prefix = 0;
    for (size_t i = 0; i < size; i++) {
        if (!g_ascii_isdigit(text[i]) || *prefix > most)
            return false;
        *prefix = 10 * *prefix + (unsigned)(text[i] - '0');
    }
    return size > 0 && *prefix <= most;
}

bool ip_range_parse(const char *text, size_t size, IpRange *range, GError **error)
{
    const char *slash = size ? memchr(text, '/', size) : NULL;
    size_t address_size = slash ? (size_t)(slash - text) : size;
    IpAddress address;
    if (!ip_address_parse(text, address_size, &address, error))
        return false;
    unsigned most = memchr(text, ':', address_size) ? 128 : 32, prefix = most;
    if (slash && !read_prefix(slash + 1, size - address_size - 1, most, &prefix))
        return fail_text(text, size, most == 32 ? "needs a prefix of 0 to 32" : "needs a prefix of 0 to 128",
                         error);

    prefix += 128 - most;
    *range = (IpRange){ keep_prefix(address, prefix), (uint8_t)prefix };
    if (memcmp(&range->first, &address, sizeof address) == 0)
        return true;
    g_autofree char *complaint =
        g_strdup_printf("has bits set after its prefix: the range is %s", ip_range_format(range).text);
    return fail_text(text, size, complaint, error);
}

bool ip_range_contains(const IpRange *range, const IpAddress *address)
{
    IpAddress start = keep_prefix(*address, range->prefix);
    return memcmp(&start, &range->first, sizeof start) == 0 &&
           ip_address_to_v4(address, NULL) == ip_address_to_v4(&range->first, NULL);
}

IpText ip_address_format(const IpAddress *address)
{
    IpText out;
    if (ip_address_to_v4(address, NULL))
        inet_ntop(AF_INET, address->bytes + sizeof v4_prefix, out.text, sizeof out.text);
    else
        inet_ntop(AF_INET6, address->bytes, out.text, sizeof out.text);
    return out;
}

IpText ip_range_format(const IpRange *range)
{
    IpText out = ip_address_format(&range->first);
    size_t used = strlen(out.text);
    if (range->prefix < 128)
        g_snprintf(out.text + used, sizeof out.text - used, "/%d",
                   range->prefix - (ip_address_to_v4(&range->first, NULL) ? V4_OFFSET_BITS : 0));
    return out;
}
