"""The environment variables that vLLM and DeepSpeed read when they are imported."""

from cas_dist.config import ClusterConfig

QUIET = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
}


def process_environment(cluster: ClusterConfig, threads: int) -> dict[str, str]:
    variables = QUIET | {
        "DS_ACCELERATOR": cluster.device,
        "LOCAL_RANK": "0",  # each rank sees its own GPU only
        "OMP_NUM_THREADS": str(threads),
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_HOST_IP": "127.0.0.1",  # an engine lies on one node
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # a process with threads must not fork
    }
    if cluster.on_gpus and cluster.engines() > 1:
        variables["VLLM_DISABLE_COMPILE_CACHE"] = "1"  # each is rank 0, and would write one folder
    if not cluster.on_gpus:
        variables |= {
            "VLLM_CPU_KVCACHE_SPACE": str(cluster.cpu_cache_gib),
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # the actors take turns on the same cores
            "TORCHDYNAMO_DISABLE": "1",  # vLLM would compile parts of its sampler at each start
            # Keep freed memory: faulting in each large tensor anew costs much of a step.
            "MALLOC_MMAP_MAX_": "0",
            "MALLOC_TRIM_THRESHOLD_": str(2**34),
            "MALLOC_ARENA_MAX": "1",
            "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # huge pages, where the kernel has them
        }
    return variables
