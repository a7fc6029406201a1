<!-- Compiled, never run. A line marked as an error fails the check if it compiles. -->
<template>
  <presence-status :viewer="42" class="dot" @presence-error="(event) => event.detail.code">
    Ann
  </presence-status>
  <!-- @vue-expect-error -->
  <presence-count rooom="lobby" />
  <!-- @vue-expect-error -->
  <presence-members storage="local" />
</template>
