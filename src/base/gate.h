/* Lets a fixed number of threads through at a time. Safe from any thread. */
#pragma once

#include "base/ctx.h"

typedef struct {
    int fd;
} Gate;

bool gate_init(Gate *gate, unsigned places, GError **error);
void gate_clear(Gate *gate);

/* A place, given back when it is freed: `g_autoptr(GatePass) pass = gate_enter(...)`. */
typedef struct GatePass GatePass;

GatePass *gate_enter(Gate *gate, const Ctx *ctx, GError **error);
void gate_leave(GatePass *pass);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GatePass, gate_leave)
