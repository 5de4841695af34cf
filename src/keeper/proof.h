/* Shows that the jails hold on this host.
 *
 * A keeper is started and confined by the code that starts real ones, and puts `berth` in its VMM's place.
 * Both then try what an intruder would, against files, sockets and a neighbour that are made for the purpose.
 * Each attempt is also made by a process outside any jail, to show that it can succeed. No guest runs. */
#pragma once

#include "keeper/ids.h"
#include "vmm/vmm.h"

typedef struct {
    const char *place;               /* "keeper" or "vmm" */
    const char *attempt;             /* such as "read_canary" */
    int inside_errno, outside_errno; /* 0 where it succeeded */
} ProofResult;

typedef enum {
    PROOF_HELD,
    PROOF_UNPROVEN, /* it fails outside the jail too */
    PROOF_BREACHED,
} ProofVerdict;

ProofVerdict proof_verdict(const ProofResult *result);

/* An array of ProofResult, for the jail of this VMM. The targets are made in `directory`, and removed. Fails
 * if the host cannot set up a keeper's namespaces, network or jail. */
GArray *proof_run(const VmmHost *vmm, const KeeperIds *ids, const char *directory, const Ctx *ctx,
                  GError **error);
