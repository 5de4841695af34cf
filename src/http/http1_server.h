/* The server's side of an HTTP/1 connection. */
#pragma once

#include "http/connection.h"

/* Reads one request and has it answered. True if the connection can take another. */
bool http1_serve(const HttpConnection *connection);
/* Answers with an error and ends the connection. `ctx` bounds all of it. */
void http1_refuse(const HttpConnection *connection, const Ctx *ctx, int status, const char *message);
