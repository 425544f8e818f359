// Keeps a running job's progress current. The pages work without it.
async function follow() {
  const job = document.getElementById("job");
  if (!job?.dataset.follow) return;
  try {
    // The origin leaves out a login typed into the address, which fetch refuses.
    const reply = document.hidden ? null : await fetch(location.origin + job.dataset.follow);
    if (reply?.ok) job.outerHTML = await reply.text();
  } catch {
    // The backend is restarting.
  }
  setTimeout(follow, 2000);
}
setTimeout(follow, 1000);
