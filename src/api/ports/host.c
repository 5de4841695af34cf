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
    *parsed = (PortHost){ .port = (uint16_t)port };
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

char *server_url(const Config *config, const HttpExchange *request)
{
    const char *url = config->server.public_url;
    if (url)
        return g_strndup(url, strlen(url) - g_str_has_suffix(url, "/"));
    return g_strconcat(port_urls_are_secure(config) ? "https://" : "http://",
                       http_exchange_header(request, "Host"), NULL);
}

char *port_domain(const Config *config, const HttpExchange *request)
{
    Address asked;
    if (!config->server.sandbox_domain &&
        address_parse(http_exchange_header(request, "Host") ?: "", ADDRESS_PORT_REQUIRED, &asked, NULL))
        return g_strdup_printf("localhost:%u", asked.port);
    return g_strdup(config->server.sandbox_domain ?: "localhost");
}

char *port_url(const Config *config, const HttpExchange *request, const PortHost *host)
{
    g_autofree char *domain = port_domain(config, request);
    return g_strdup_printf("%s://%u-%s.%s", port_urls_are_secure(config) ? "https" : "http", host->port,
                           id_format_compact(&host->sandbox).text, domain);
}
