/* Uses every part of PMI-2 that an MPI needs, through Slurm's client library. */
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
    if (!(condition)) return fprintf(stderr, "line %d: %s\n", __LINE__, #condition), 1

int main(void) {
    char job[256], key[64], value[PMI2_MAX_VALLEN], mapping[PMI2_MAX_VALLEN], first[PMI2_MAX_VALLEN];
    int spawned, size, rank, appnum, length, found, neighbours, local[64];
    CHECK(PMI2_Init(&spawned, &size, &rank, &appnum) == PMI2_SUCCESS && !spawned);
    CHECK(PMI2_Job_GetId(job, sizeof job) == PMI2_SUCCESS);

    sprintf(key, "address-%d", rank);
    sprintf(value, "x=%d y", 100 + rank);
    CHECK(PMI2_KVS_Put(key, value) == PMI2_SUCCESS);
    CHECK(PMI2_KVS_Put(key, "again") != PMI2_SUCCESS);
    CHECK(PMI2_KVS_Fence() == PMI2_SUCCESS);
    CHECK(PMI2_KVS_Get(job, PMI2_ID_NULL, "absent", value, sizeof value, &length) != PMI2_SUCCESS);
    sprintf(key, "address-%d", (rank + 1) % size);
    CHECK(PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length) == PMI2_SUCCESS);

    CHECK(PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &found) == PMI2_SUCCESS && found);
    CHECK(PMI2_Info_GetNodeAttrIntArray("localRanks", local, 64, &neighbours, &found) == PMI2_SUCCESS && found);
    sprintf(first, "%d", rank);
    if (rank == local[0]) CHECK(PMI2_Info_PutNodeAttr("first", first) == PMI2_SUCCESS);
    CHECK(PMI2_Info_GetNodeAttr("first", first, sizeof first, &found, 1) == PMI2_SUCCESS && found);

    printf("rank %d of %d, program %d: next has %s; %s; %d here, from %s\n", rank, size, appnum, value,
           mapping, neighbours, first);
    return PMI2_Finalize();
}
