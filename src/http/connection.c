#include "http/connection.h"

#include "base/log.h"

char *http_connection_word_refusal(const HttpConnection *connection, int status, const char *message,
                                   HttpHeaders *headers)
{
    const HttpServerSpec *spec = connection->spec;
    log_debug("refused a request from %s with %d: %s", address_format(&connection->peer).text, status,
              message);
    if (spec->word_refusal)
        return spec->word_refusal(status, message, headers, spec->data);
    http_headers_add(headers, "Content-Type", "text/plain; charset=utf-8");
    return g_strconcat(message, "\n", NULL);
}
