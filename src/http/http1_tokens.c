#include "http/http1_tokens.h"

#ifdef HAVE_LLHTTP
#include <llhttp.h>
typedef llhttp_t Library;
#else
#include <http_parser.h>
typedef http_parser Library;
#endif

/* A library may report one span in several adjoining parts. */
static int extend(Http1Span *span, const char *data, size_t size)
{
    if (!span->data)
        span->data = (char *)data;
    span->size = (size_t)(data + size - span->data);
    return 0;
}

static int on_target(Library *library, const char *data, size_t size)
{
    Http1Tokens *tokens = library->data;
    return extend(&tokens->target, data, size);
}

static int on_name(Library *library, const char *data, size_t size)
{
    Http1Tokens *tokens = library->data;
    if (tokens->field_count == HTTP_HEADERS_MAX)
        return -1;
    return extend(&tokens->fields[tokens->field_count++].name, data, size);
}

static int on_value(Library *library, const char *data, size_t size)
{
    Http1Tokens *tokens = library->data;
    if (tokens->field_count == 0)
        return -1;
    return size == 0 ? 0 : extend(&tokens->fields[tokens->field_count - 1].value, data, size);
}

#ifdef HAVE_LLHTTP
static int run_library(bool is_request, const char *lines, size_t size, Http1Tokens *tokens)
{
    static const llhttp_settings_t settings = {
        .on_url = on_target,
        .on_header_field = on_name,
        .on_header_value = on_value,
    };
    Library library;
    llhttp_init(&library, is_request ? HTTP_REQUEST : HTTP_RESPONSE, &settings);
    library.data = tokens;
    llhttp_errno_t result = llhttp_execute(&library, lines, size);
    tokens->method = llhttp_method_name(library.method);
    tokens->status = library.status_code;
    return result;
}
#else
static int run_library(bool is_request, const char *lines, size_t size, Http1Tokens *tokens)
{
    static const http_parser_settings settings = {
        .on_url = on_target,
        .on_header_field = on_name,
        .on_header_value = on_value,
    };
    Library library;
    http_parser_init(&library, is_request ? HTTP_REQUEST : HTTP_RESPONSE);
    library.data = tokens;
    http_parser_execute(&library, &settings, lines, size);
    tokens->method = http_method_str(library.method);
    tokens->status = library.status_code;
    return library.http_errno;
}
#endif

Http1SplitResult http1_split(bool is_request, char *lines, size_t size, Http1Tokens *tokens)
{
    *tokens = (Http1Tokens){ 0 };
    switch (run_library(is_request, lines, size, tokens)) {
    case HPE_OK:
        return HTTP1_SPLIT_OK;
    case HPE_INVALID_METHOD:
        return HTTP1_SPLIT_UNKNOWN_METHOD;
    case HPE_INVALID_HEADER_TOKEN:
        return HTTP1_SPLIT_BAD_FIELD;
    case HPE_INVALID_CONTENT_LENGTH:
    case HPE_UNEXPECTED_CONTENT_LENGTH:
    case HPE_INVALID_TRANSFER_ENCODING:
        return HTTP1_SPLIT_BAD_FRAMING;
    default:
        return tokens->field_count > 0 ? HTTP1_SPLIT_BAD_FIELD : HTTP1_SPLIT_BAD_FIRST_LINE;
    }
}
