"""The Label Studio side: routes, the API client, the task queue, jobs and stored state."""
