// A browser may fetch the form anew on Back. It must still count as the form that was opened first.
const after = document.querySelector("input[name=after]");
after.value = history.state?.after ?? after.value;
history.replaceState({ ...history.state, after: after.value }, "");
