/* What a protocol provides to carry an exchange. Not for handlers. */
#pragma once

#include "http/exchange.h"

typedef struct {
    HttpReadFunc *read; /* of the request's body */
    /* Sends `head` unless it is NULL, then a piece of the body, then, if it is the `last`, the body's end. */
    bool (*write)(void *carrier, const Ctx *ctx, const HttpResponse *head, const void *data, size_t size,
                  bool last, GError **error);
} HttpCarrierOps;

struct HttpExchange {
    /* The carrier fills these in. */
    const HttpCarrierOps *ops;
    void *carrier;
    HttpRequest request;
    bool may_upgrade;
    const Address *peer;
    const Ctx *server_ctx;
    Ctx ctx;
    int64_t client_timeout_ms;

    char *path;
    UrlQuery query;
    HttpHeaders response_headers;
    int status;
    bool head_only; /* the response has no body, whatever size its head gives */
    bool upgraded;
};

/* Parses the request's target. Fails with INVALID. */
bool http_exchange_open(HttpExchange *exchange, GError **error);
void http_exchange_clear(HttpExchange *exchange);
