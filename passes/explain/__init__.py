"""Why a value has its sharding: where each axis came from, and which conflicts decided it."""
