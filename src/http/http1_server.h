/* The server's side of an HTTP/1 connection. */
#pragma once

#include "http/server.h"
#include "http/stream.h"

typedef struct {
    const HttpServerSpec *spec;
    const Ctx *ctx; /* ends when the server stops */
    Stream *stream;
    Address peer;
} Http1Connection;

/* Reads one request and has it answered. True if the connection can take another. */
bool http1_serve(const Http1Connection *connection);
/* Answers with an error and ends the connection. `ctx` bounds all of it. */
void http1_refuse(const Http1Connection *connection, const Ctx *ctx, int status, const char *message);
