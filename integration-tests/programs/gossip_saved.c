/* gossip.c, with checkpoints of its own. */
#define SAVES
#include "gossip.c"
