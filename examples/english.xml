<View>
  <!-- The tall lines leave room for relation arrows. -->
  <Style>
    .sentence .lsf-richtext__container { font-size: 20px; line-height: 3; margin-top: 28px; }
  </Style>
  <Relations>
    <Relation value="causes"/>
    <Relation value="treats"/>
  </Relations>
  <Labels name="label" toName="text">
    <Label value="Drug" background="#2e86de"/>
    <Label value="Effect" background="#ee5253"/>
    <Label value="Condition" background="#10ac84"/>
  </Labels>
  <View className="sentence">
    <Text name="text" value="$text" showLabels="true"/>
  </View>
</View>
