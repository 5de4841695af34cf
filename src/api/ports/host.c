#include "api/ports/host.h"

#include <string.h>

bool port_host_parse(const char *host, PortHost *parsed)
{
    const size_t id_digits = 2 * sizeof parsed->sandbox.bytes;
    size_t port_digits = host ? strspn(host, "0123456789") : 0;
    if (port_digits == 0 || port_digits > 5 || host[0] == '0' || host[port_digits] != '-')
        return false;
    const char *id = host + port_digits + 1;
    uint64_t port = g_ascii_strtoull(host, NULL, 10);
    if (port > UINT16_MAX || strspn(id, "0123456789abcdefABCDEF") != id_digits || id[id_digits] != '.')
        return false;
    parsed->port = (uint16_t)port;
    for (size_t i = 0; i < id_digits; i += 2)
        parsed->sandbox.bytes[i / 2] =
            (uint8_t)(g_ascii_xdigit_value(id[i]) * 16 + g_ascii_xdigit_value(id[i + 1]));
    return true;
}

bool port_urls_are_secure(const Config *config)
{
    const char *url = config->server.public_url;
    return url ? g_ascii_strncasecmp(url, "https:", strlen("https:")) == 0 : config->server.tls_cert != NULL;
}

char *port_url(const Config *config, const HttpExchange *request, const PortHost *host)
{
    GString *url = g_string_new(port_urls_are_secure(config) ? "https://" : "http://");
    g_string_append_printf(url, "%u-%s.%s", host->port, id_format_compact(&host->sandbox).text,
                           config->server.sandbox_domain ?: "localhost");
    Address asked;
    if (!config->server.sandbox_domain &&
        address_parse(http_exchange_header(request, "Host") ?: "", ADDRESS_PORT_REQUIRED, &asked, NULL))
        g_string_append_printf(url, ":%u", asked.port);
    return g_string_free(url, FALSE);
}
