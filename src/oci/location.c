#include "oci/location.h"

#include "http/message.h"
#include "http/url.h"

#include <string.h>

static bool parse_absolute(const char *text, Location *location, GError **error)
{
    const char *slashes = strstr(text, "://");
    const char *rest = slashes ? slashes + 3 + strcspn(slashes + 3, "/?") : text;
    g_autofree char *origin = g_ascii_strdown(text, rest - text);
    g_auto(BaseUrl) url = { 0 };
    if (!base_url_parse(origin, &url, error))
        return false;
    *location = (Location){ url.secure, url.address, g_strconcat(*rest == '/' ? "" : "/", rest, NULL) };
    return true;
}

static char *resolve_target(const char *base, const char *text)
{
    size_t kept = *text == '/' ? 0 : strcspn(base, "?");
    while (*text != '?' && kept > 0 && base[kept - 1] != '/')
        kept--;
    return g_strdup_printf("%.*s%s", (int)kept, base, text);
}

bool location_parse(const char *text, const Location *base, Location *location, GError **error)
{
    const char *scheme = !base || !g_str_has_prefix(text, "//") ? "" : base->secure ? "https:" : "http:";
    g_autofree char *url = g_strdup_printf("%s%.*s", scheme, (int)strcspn(text, "#"), text);
    if (base && url[strcspn(url, ":/?")] != ':')
        *location = (Location){ base->secure, base->address, resolve_target(base->target, url) };
    else if (!parse_absolute(url, location, error))
        return false;
    return http_is_target(location->target) ||
           fail(error, BERTH_ERROR_INVALID, "the URL's path must be percent-encoded");
}

void location_clear(Location *location)
{
    g_clear_pointer(&location->target, g_free);
}

bool location_same_origin(const Location *a, const Location *b)
{
    return a->secure == b->secure && a->address.port == b->address.port &&
           g_str_equal(a->address.host, b->address.host);
}

AddressText location_authority(const Location *location)
{
    AddressText text = address_format(&location->address);
    if (location->address.port == (location->secure ? 443 : 80))
        *strrchr(text.text, ':') = '\0';
    return text;
}
