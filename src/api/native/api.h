/* The native HTTP API. It translates between HTTP and the core, and holds no rules of its own.
 * openapi.json describes it; routes.h says how a route is added. */
#pragma once

#include "core/core.h"
#include "http/server.h"

typedef struct NativeApi NativeApi;

/* The core must outlive it, and it must outlive the HTTP server. */
NativeApi *native_api_new(Core *core);
void native_api_free(NativeApi *api);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NativeApi, native_api_free)

/* For an HttpServerSpec whose `data` is the NativeApi. The handler answers every request, with 404 for a
 * path that it does not know. */
HttpHandler native_api_handle;
HttpRefusalFunc native_api_word_refusal;
