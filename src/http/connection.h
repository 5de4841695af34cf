/* A client's connection to a server, in either version of HTTP. */
#pragma once

#include "http/server.h"
#include "http/stream.h"

#define HTTP_NO_TUNNELS "CONNECT would open a tunnel; use no proxy, and connect to the host itself"

typedef struct {
    const HttpServerSpec *spec;
    const Ctx *ctx; /* ends when the server stops */
    Stream *stream;
    Address peer;
} HttpConnection;

/* The body and the headers of the answer to a request that never reaches the handler. */
char *http_connection_word_refusal(const HttpConnection *connection, int status, const char *message,
                                   HttpHeaders *headers);
