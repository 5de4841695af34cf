/* Volumes, which Berth does not have, and says so. */
#include "api/e2b/call.h"

static bool refuse(E2bCall *call, GError **error)
{
    return e2b_fail_unsupported("volumes; keep shared files in a template or a snapshot", error);
}

const E2bRoute e2b_volume_routes[] = {
    { "GET", "/volumes", refuse },
    { "POST", "/volumes", refuse },
    { "GET", "/volumes/{volumeID}", refuse },
    { "DELETE", "/volumes/{volumeID}", refuse },
    { 0 },
};
