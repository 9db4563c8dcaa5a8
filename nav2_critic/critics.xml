<class_libraries>
  <library path="htp_nav2_critic">
    <class type="mppi::critics::PeopleCritic" base_class_type="mppi::critics::CriticFunction">
      <description>Adds a cost for each rollout's probability of colliding with a person.</description>
    </class>
  </library>
</class_libraries>
